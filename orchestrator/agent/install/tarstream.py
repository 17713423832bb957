"""Tar archives made on the fly, from parts that exist nowhere as files."""

from __future__ import annotations

import posixpath
import tarfile
from typing import Iterable, Iterator, NamedTuple

from ..errors import AgentError

# One fixed time, so that equal content gives equal layers.
MODIFIED = 1_700_000_000


class Member(NamedTuple):
    name: str
    size: int
    content: Iterable[bytes]
    executable: bool = False

    @classmethod
    def of(cls, name: str, data: bytes, executable: bool = False) -> Member:
        return cls(name, len(data), [data], executable)


def tar_chunks(members: Iterable[Member]) -> Iterator[bytes]:
    folders = {""}
    for member in members:
        missing = []
        parent = posixpath.dirname(member.name)
        while parent not in folders:
            folders.add(parent)
            missing.append(_header(parent, tarfile.DIRTYPE, 0, 0o755))
            parent = posixpath.dirname(parent)
        mode = 0o755 if member.executable else 0o644
        yield b"".join([*reversed(missing), _header(member.name, tarfile.REGTYPE, member.size, mode)])
        written = 0
        for chunk in filter(None, member.content):  # an empty chunk would end an HTTP upload
            written += len(chunk)
            yield chunk
        if written != member.size:
            raise AgentError(f"{member.name} has {written} bytes instead of {member.size}. Run again")
        if written % tarfile.BLOCKSIZE:
            yield bytes(-written % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, kind: bytes, size: int, mode: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode, info.mtime = kind, size, mode, MODIFIED
    return info.tobuf(tarfile.PAX_FORMAT)
