"""Installing wheels without pip, which many hosts and base images lack."""

from __future__ import annotations

import configparser
import zipfile
from pathlib import Path
from typing import Iterator, Sequence

from ..errors import AgentError
from ..files import chunks
from .tarstream import Member, tar_chunks

# The environment's bin folder leads PATH, so scripts need not know where it lies.
SHEBANG = "#!/usr/bin/env python"
# Test suites are a third of the files, and no workload imports them.
COMPILE = ("-m", "compileall", "-qq", "-j0", "-x", "/tests/|/testing/_internal/")


def unpacked_size(wheel: Path) -> int:
    with _open(wheel) as archive:
        return sum(info.file_size for info in archive.infolist())


def members(wheel: Path, site: str) -> Iterator[Member]:
    """A wheel's files, named from the environment's root. Read each before asking for the next."""
    homes = {"purelib": site, "platlib": site, "scripts": "bin", "headers": "include", "data": ""}
    with _open(wheel) as archive:
        for info in archive.infolist():
            parts = info.filename.split("/")
            if info.is_dir():
                continue
            if ".." in parts or not parts[0]:
                raise AgentError(f"{wheel.name} would write outside its environment. Replace that wheel")
            home = site
            if parts[0].endswith(".data") and len(parts) > 2 and parts[1] in homes:
                home, parts = homes[parts[1]], parts[2:]
            name = "/".join(filter(None, [home, *parts]))
            if home == "bin":
                script = archive.read(info)
                if script.startswith(b"#!python"):
                    script = SHEBANG.encode() + b"\n" + script.partition(b"\n")[2]
                yield Member.of(name, script, executable=True)
                continue
            with archive.open(info) as file:
                yield Member(name, info.file_size, chunks(file), bool(info.external_attr >> 16 & 0o111))
            if parts[0].endswith(".dist-info") and parts[1:] == ["entry_points.txt"]:
                yield from _console_scripts(archive.read(info).decode())


def install(wheel: Path, root: Path, site: str) -> None:
    for member in members(wheel, site):
        path = root / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(member.content)
        if member.executable:
            path.chmod(0o755)


def image_context(dockerfile: str, layers: Sequence[Sequence[Path]], site: str) -> Iterator[bytes]:
    """A build context in which layerN/ holds the Nth list of wheels, installed."""

    def files() -> Iterator[Member]:
        yield Member.of("Dockerfile", dockerfile.encode())
        for number, wheels in enumerate(layers):
            for wheel in wheels:
                for member in members(wheel, site):
                    yield member._replace(name=f"layer{number}/{member.name}")

    return tar_chunks(files())


def _open(wheel: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(wheel)
    except zipfile.BadZipFile:
        raise AgentError(f"{wheel} is damaged. Delete it, and it will be fetched again") from None


def _console_scripts(entry_points: str) -> Iterator[Member]:
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string(entry_points)
    for name, target in parser.items("console_scripts") if parser.has_section("console_scripts") else ():
        module, _, function = (part.strip() for part in target.partition("[")[0].partition(":"))
        if "/" not in name:
            body = f"import sys\nfrom {module} import {function.split('.')[0]}\n"
            body += f"if __name__ == '__main__':\n    sys.exit({function}())\n"
            yield Member.of(f"bin/{name}", f"{SHEBANG}\n{body}".encode(), executable=True)
