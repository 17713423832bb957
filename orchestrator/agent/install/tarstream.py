"""Tar archives made on the fly, from parts that exist nowhere as files."""

from __future__ import annotations

import posixpath
import tarfile
from typing import Iterable, Iterator, NamedTuple

from ..errors import AgentError

# One fixed time, so that equal content gives equal layers.
MODIFIED = 1_700_000_000


class Entry(NamedTuple):
    name: str
    size: int
    content: Iterable[bytes]
    executable: bool = False

    @classmethod
    def of(cls, name: str, data: bytes, executable: bool = False) -> Entry:
        return cls(name, len(data), [data], executable)


def tar_chunks(entries: Iterable[Entry]) -> Iterator[bytes]:
    folders = {""}
    for entry in entries:
        missing = []
        parent = posixpath.dirname(entry.name)
        while parent not in folders:
            folders.add(parent)
            missing.append(_header(parent, tarfile.DIRTYPE, 0, 0o755))
            parent = posixpath.dirname(parent)
        mode = 0o755 if entry.executable else 0o644
        yield b"".join([*reversed(missing), _header(entry.name, tarfile.REGTYPE, entry.size, mode)])
        written = 0
        for chunk in filter(None, entry.content):  # an empty chunk would end an HTTP upload
            written += len(chunk)
            yield chunk
        if written != entry.size:
            raise AgentError(f"{entry.name} has {written} bytes instead of {entry.size}. Run again")
        if written % tarfile.BLOCKSIZE:
            yield bytes(-written % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, kind: bytes, size: int, mode: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode, info.mtime = kind, size, mode, MODIFIED
    return info.tobuf(tarfile.PAX_FORMAT)
