"""Virtualenvs, each named by its contents. One that exists is complete."""

from __future__ import annotations

import contextlib
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator

from ..errors import AgentError
from ..files import remove_tree, scratch, whole_or_nothing
from ..protocol.environment import Installed
from ..protocol.install import Python
from ..tools import ToolFailed, output_of
from . import disk, unpack


def find(name: str) -> Installed | None:
    return _describe(name) if disk.folder("venvs", name, "bin/python").exists() else None


def _describe(name: str) -> Installed:
    home = disk.folder("venvs", name)
    found = [path.stem.rpartition("-") for path in sorted(home.glob("lib/*/site-packages/*.dist-info"))]
    packages = {project.lower(): version for project, _, version in found}
    return Installed(python=str(home / "bin/python"), digest=name, packages=packages)


def create(name: str, python: Python, wheels: list[str], imports: list[str]) -> Installed:
    home = disk.folder("venvs", name)
    paths = [disk.folder("wheels", wheel) for wheel in wheels]
    with _build_lock(home):
        if not find(name):
            remove_tree(home)  # its base interpreter is gone
            disk.require_space(home, int(1.2 * sum(map(unpack.unpacked_size, paths))))
            with whole_or_nothing(home) as partial, scratch(f"{home}.") as temporary:
                os.mkdir(temporary)
                _fill(Path(partial), python, paths, imports, disk.confined_to(temporary))
    return _describe(name)


def _fill(root: Path, base: Python, wheels: list[Path], imports: list[str], env: dict[str, str]) -> None:
    python, site = base.executable, base.site_packages
    # Without pip, this needs no python3-venv package.
    try:
        output_of([python, "-m", "venv", "--without-pip", str(root)], 300, env)
    except ToolFailed as error:
        raise AgentError(f"{python} cannot make a virtualenv ({error}). Install python3-venv") from None
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda wheel: unpack.install(wheel, root, site), wheels))
    inside = str(root / "bin" / "python")
    with contextlib.suppress(ToolFailed):  # some packages hold files for newer Pythons
        output_of([inside, *unpack.COMPILE, str(root / site)], 3600, env)
    try:
        output_of([inside, "-c", "import " + ", ".join(imports)], 900, env)
    except ToolFailed as error:
        raise AgentError(
            f"the new virtualenv does not work ({error}). Check that `workdir` is not on a noexec mount, "
            "or give the host a `python:` of your own"
        ) from None


@contextlib.contextmanager
def _build_lock(home: Path) -> Iterator[None]:
    """Lets one process build a virtualenv. Without file locks, the final rename still keeps it safe."""
    home.parent.mkdir(exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in home.parent.glob(f"{home.name}.*.part"):
                remove_tree(abandoned)
        yield
