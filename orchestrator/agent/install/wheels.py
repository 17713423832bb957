"""Fetching an environment's wheels with pip. The controller uses this too.

A result is a list of layers, each a list of file names under the wheel folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import IO, Sequence

from ..errors import AgentError
from ..files import chunks, remove_tree, scratch, whole_or_nothing
from ..protocol.install import WheelRequest
from ..tools import ToolFailed, output_of
from . import disk

DOWNLOAD = (
    *("-m", "pip", "download", "--quiet", "--no-input", "--retries", "2", "--only-binary", ":all:"),
    *("--no-cache-dir", "--disable-pip-version-check"),  # the wheel folder is the cache
)
LONGEST_DOWNLOAD_S = 4 * 3600


def is_folder(source: str | None) -> bool:
    """Whether the inventory's `wheels:` names a folder, and not an index."""
    return source is not None and "://" not in source


def fetch(request: WheelRequest, root: Path, python: str, source: str | None) -> list[list[str]]:
    """Fetches into `root`. `source` is the inventory's `wheels:`."""
    folder = root / request.platform
    folder.mkdir(parents=True, exist_ok=True)
    _sweep([*root.glob("*.part"), *folder.glob("*.part")])
    pip = [python, *DOWNLOAD, *(["--find-links", source] if source and is_folder(source) else [])]
    # Local folders come first, so that a machine which has the wheels needs no network.
    general = [["--no-index"], *([["--index-url", source]] if source and not is_folder(source) else []), []]
    vendor = [["--index-url", request.index]] if request.index and not source else []

    from_vendor = [pin for pin in request.pins if pin in request.from_index]
    from_anywhere = [pin for pin in request.pins if pin not in from_vendor]
    for group, sources in ((from_vendor, [general[0], *vendor, *general[1:]]), (from_anywhere, general)):
        missing = [pin for pin in group if not _find(folder, pin)]
        # pip saves nothing before it has everything, so only the first layer's small wheels share a call.
        small = [pin for pin in missing if pin in request.layers[0]]
        for pins in filter(None, [small, *([pin] for pin in missing if pin not in small)]):
            attempts = [[*pip, "--no-deps", *request.pin_options, *way, *pins] for way in sources]
            sources = sources[_download(attempts, folder) :]  # one that failed is not asked again
    layers = [[f"{folder.name}/{_require(folder, pin)}" for pin in layer] for layer in request.layers]
    if not request.requirements:
        return layers

    extra = _fetch_requirements(request, folder, [[*pip, *way] for way in general])
    ours = {os.path.basename(name) for layer in layers for name in layer}
    added = [f"{extra.name}/{path.name}" for path in sorted(extra.glob("*.whl")) if path.name not in ours]
    replaced = set(map(_project, added))
    layers = [[name for name in layer if _project(name) not in replaced] for layer in layers]
    return [layer for layer in [*layers, added] if layer]


def _fetch_requirements(request: WheelRequest, pinned: Path, pips: list[list[str]]) -> Path:
    """Fetches the user's packages, which keep all our pins if they can, and else only torch's own."""
    folder = pinned.with_name(
        "own-" + hashlib.sha256(json.dumps(request.to_json()).encode()).hexdigest()[:12]
    )
    complete = folder / "complete"
    if complete.exists():
        return folder
    remove_tree(folder)  # such as some of the controller's choice, from an interrupted transfer
    with whole_or_nothing(folder) as name:
        partial = Path(name)
        partial.mkdir()
        (partial / complete.name).touch()
        attempts = []
        for number, layers in enumerate((request.layers, request.layers[1:])):
            constraints = partial / f"constraints-{number}.txt"
            constraints.write_text("\n".join(pin for layer in layers for pin in layer))
            options = [*request.requirement_options, "--find-links", str(pinned), "-c", str(constraints)]
            attempts += [[*pip, *options, *request.requirements] for pip in pips]
        _download(attempts, partial, [pinned / _require(pinned, pin) for pin in request.pins])
        for copy in filter(None, (_find(partial, pin) for pin in request.pins)):
            (partial / copy).unlink()
    return folder


def _download(attempts: Sequence[list[str]], folder: Path, at_hand: Sequence[Path] = ()) -> int:
    """The index of the first attempt that works. The wheels `at_hand` are not downloaded again."""
    said = []
    for number, argv in enumerate(attempts):
        # pip's own scratch files go here too: /tmp is often too small for a CUDA build.
        with scratch(folder / "pip-") as temporary:
            os.mkdir(temporary)
            for wheel in at_hand:  # pip prefers an index to --find-links, but looks in --dest first
                with contextlib.suppress(OSError):
                    Path(temporary, wheel.name).symlink_to(wheel.absolute())
            try:
                output_of([*argv, "--dest", temporary], LONGEST_DOWNLOAD_S, env=disk.confined_to(temporary))
            except ToolFailed as error:
                said.append(str(error))
                continue
            for wheel in Path(temporary).glob("*.whl"):
                os.replace(wheel, folder / wheel.name)
            return number
    cause = said[-1].split(" / ")[-1]
    if any("No space left" in text for text in said):
        raise AgentError(f"the disk of {folder} filled up while pip was downloading. Make room there")
    if any("Retrying" in text for text in said):
        cause += "; an index could not be reached"
    raise AgentError(
        f"pip could not fetch the wheels ({cause}). Name a folder or index that has them in `wheels:`"
    )


def _sweep(scratch_files: list[Path]) -> None:
    """Removes what a power cut left of earlier downloads."""
    for path in scratch_files:
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > 86400:
                remove_tree(path)


def _project(name: str) -> str:
    """The normalised project name of a wheel's file."""
    return re.sub(r"[_.]+", "-", os.path.basename(name).split("-")[0]).lower()


def _find(folder: Path, pin: str) -> str | None:
    project, version = pin.split("==")
    names = sorted(path.name for path in folder.glob("*.whl"))
    return next((name for name in names if (_project(name), name.split("-")[1]) == (project, version)), None)


def _require(folder: Path, pin: str) -> str:
    name = _find(folder, pin)
    if not name:
        raise AgentError(f"pip fetched another build in place of {pin}. Take it out of pip's sources")
    return name


# Called over the link.


def download(request: WheelRequest, python: str | None, source: str | None) -> list[list[str]]:
    disk.require_space(disk.folder("wheels"), request.download_bytes)
    return fetch(request, disk.folder("wheels"), python or sys.executable, source)


def has_pip(python: str | None) -> bool:
    try:
        output_of([python or sys.executable, "-Bc", "import pip"])
    except ToolFailed:
        return False
    return True


def lacking(sizes: dict[str, int]) -> list[str]:
    """Which of these wheels must be sent; an error if they would not fit."""
    root = disk.folder("wheels")
    names = [
        name for name in sizes if not (root / name).is_file() or (root / name).stat().st_size != sizes[name]
    ]
    disk.require_space(root, sum(sizes[name] for name in names))
    return names


def receive(body: IO[bytes], name: str, size: int) -> None:
    path = disk.folder("wheels", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_or_nothing(path) as partial, open(partial, "wb") as file:
        file.writelines(chunks(body, size))
