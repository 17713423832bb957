"""Our folders for environments, and room in them."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from pathlib import Path
from typing import IO, Iterator

from ..errors import AgentError
from ..home import workdir

CHUNK = 1 << 20


def folder(*parts: str) -> Path:
    """A path under the workdir, in venvs, wheels, images or layers. It is not created."""
    return Path(workdir(), *parts)


def size_text(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.{1 if count < 10 * size else 0}f} {unit}"
    return f"{count:.0f} bytes"


def require_space(path: str | Path, needed: int) -> None:
    for place in (Path(path), *Path(path).parents):
        try:
            free = shutil.disk_usage(place).free
        except OSError:  # not made yet, or not ours to look into
            continue
        if free < needed:
            raise AgentError(
                f"{path} has {size_text(free)} free, and {size_text(needed)} is needed. "
                "Make room there; `orch clean` removes what orch put on a host"
            )
        return


def chunks(file: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """The rest of a file, or exactly `size` bytes of it."""
    while size is None or size > 0:
        chunk = file.read(CHUNK if size is None else min(CHUNK, size))
        if not chunk and size is None:
            return
        if not chunk:
            raise AgentError("the transfer ended early, and nothing of it was kept. Run again")
        size = None if size is None else size - len(chunk)
        yield chunk


def file_chunks(path: str | Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from chunks(file)


@contextlib.contextmanager
def whole_or_nothing(path: Path) -> Iterator[Path]:
    """A scratch name for a file or folder, which becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield partial
        try:
            os.replace(partial, path)
        except OSError:
            if not path.is_dir():  # else another run finished the same folder first
                raise
    finally:
        remove(partial)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
