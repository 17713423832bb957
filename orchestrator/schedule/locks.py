"""File locks, which the kernel lets go of however their process ends."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..store import sharing
from ..store.database import StoreError


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Gives False if another process holds the lock and `wait` is not set."""
    try:
        file = sharing.open_to_append(path)
    except OSError as error:
        raise StoreError(f"Cannot use the store: {error}. Check that path and its disk.") from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            held = True
        except BlockingIOError:
            held = False
        yield held
