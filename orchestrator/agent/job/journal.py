"""A job's append-only record. Each line is a checksum and a numbered record: whole, or ignored."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from typing import Any

from ..errors import disk_full

_RESERVE_BYTES = 1 << 17
_READ_BYTES = 1 << 21


def encode(record: dict[str, Any]) -> bytes:
    text = json.dumps(record, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def decode(line: bytes) -> dict[str, Any] | None:
    checksum, _, text = line.rstrip(b"\n").partition(b" ")
    if checksum != b"%08x" % zlib.crc32(text):
        return None
    try:
        record = json.loads(text)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def read(path: str, offset: int) -> tuple[list[dict[str, Any]], int]:
    """Some whole records from this offset on, and the offset after them."""
    records: list[dict[str, Any]] = []
    start = offset
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n") or (records and offset - start > _READ_BYTES):
                break
            offset += len(line)
            record = decode(line)
            if record is not None:
                records.append(record)
    return records, offset


def ends(path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The first and the last record; empty if there is none."""
    first: dict[str, Any] = {}
    last: dict[str, Any] = {}
    records, offset = read(path, 0)
    while records:
        first, last = first or records[0], records[-1]
        records, offset = read(path, offset)
    return first, last


class Journal:
    """Keeps some disk in reserve, so that a full one loses no finished trial and can be named."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self._reserve = path + ".reserve"
        self._count = 0
        self._full = False
        with contextlib.suppress(OSError), open(self._reserve, "wb") as file:
            file.write(os.urandom(_RESERVE_BYTES))  # zeros would be compressed away

    def append(self, kind: str, **fields: Any) -> None:
        self._count += 1
        record = {"n": self._count, "kind": kind, **fields}
        try:
            self._write(encode(record))
        except OSError:
            self._full = True
            with contextlib.suppress(OSError):
                os.unlink(self._reserve)
            record.pop("trace", None)
            self._write(b"\n" + encode(record))  # the newline ends the torn attempt
        if kind == "trial":
            with contextlib.suppress(OSError):
                os.fsync(self._descriptor)

    def check_space(self) -> None:
        if self._full:
            raise disk_full()

    def _write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._descriptor, data) :]
