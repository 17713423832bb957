"""Writing files whole or not at all, reading them in chunks, and removing them."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import IO, TYPE_CHECKING, ContextManager, Iterator

from .errors import AgentError

if TYPE_CHECKING:
    from .reaper import Reaper

CHUNK = 1 << 20


class _Scope(threading.local):
    reaper: Reaper | None = None  # in charge of this thread's programs and scratch files


scope = _Scope()


def watched(*leftover: str) -> ContextManager[None]:
    """Tells the reaper in charge, if there is one, what to remove should we end during the block."""
    return scope.reaper.watching(*leftover) if scope.reaper else contextlib.nullcontext()


@contextlib.contextmanager
def scratch(prefix: str | os.PathLike[str]) -> Iterator[str]:
    """A new name for a file or folder that is removed after the block, or by the reaper in charge."""
    path = f"{prefix}{os.urandom(4).hex()}.part"
    with watched("path", os.path.abspath(path)):
        try:
            yield path
        finally:
            remove_tree(path)


@contextlib.contextmanager
def whole_or_nothing(path: str | os.PathLike[str]) -> Iterator[str]:
    """A scratch name for a file or folder, which becomes `path` only if the block ends well."""
    with scratch(f"{path}.") as partial:
        yield partial
        try:
            os.replace(partial, path)
        except OSError:
            if not (os.path.isdir(partial) and os.path.isdir(path)):  # else another process finished first
                raise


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
