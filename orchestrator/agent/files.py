"""Writing files whole or not at all, reading them in chunks, and removing them."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import IO, Iterator

from .errors import AgentError

CHUNK = 1 << 20


@contextlib.contextmanager
def whole_or_nothing(path: str | os.PathLike[str]) -> Iterator[str]:
    """A scratch name for a file or folder, which becomes `path` only if the block ends well."""
    partial = f"{path}.{os.urandom(4).hex()}.part"
    try:
        yield partial
        try:
            os.replace(partial, path)
        except OSError:
            if not (os.path.isdir(partial) and os.path.isdir(path)):  # else another process finished first
                raise
    finally:
        remove_tree(partial)


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    with whole_or_nothing(path) as partial, open(partial, "wb") as file:
        file.write(data)


def remove_tree(path: str | os.PathLike[str]) -> None:
    """Removes a file or a folder as far as it can, read-only folders included. Links are not followed."""
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    import shutil  # slow to import, and a probe never gets here

    shutil.rmtree(path, ignore_errors=True)
    for parent, folders, _ in os.walk(path):
        for folder in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(folder):
                with contextlib.suppress(OSError):
                    os.chmod(folder, 0o700)
    shutil.rmtree(path, ignore_errors=True)


def chunks(file: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """The rest of a file, or exactly `size` bytes of it."""
    left = sys.maxsize if size is None else size
    while left and (chunk := file.read(min(CHUNK, left))):
        left -= len(chunk)
        yield chunk
    if size and left:
        raise AgentError("the transfer ended early, and nothing of it was kept. Run again")


def file_chunks(path: str | os.PathLike[str]) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from chunks(file)
