"""Decoding layers. Python has no zstd before 3.14, but nearly every Linux has its library."""

from __future__ import annotations

import ctypes
import functools
import zlib
from typing import Iterable, Iterator, Literal

from ..errors import AgentError
from ..files import CHUNK


class _Buffer(ctypes.Structure):
    """ZSTD_inBuffer and ZSTD_outBuffer."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


class Damaged(AgentError):
    """A layer does not decompress."""


@functools.lru_cache(maxsize=None)
def _libzstd() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libzstd.so.1")
    except OSError:
        return None
    library.ZSTD_createDStream.restype = ctypes.c_void_p
    library.ZSTD_decompressStream.restype = ctypes.c_ssize_t  # errors are the negative ones
    return library


def best_codec() -> Literal["zstd", "gzip"]:
    return "zstd" if _libzstd() else "gzip"


def _unzstd(chunks: Iterable[bytes]) -> Iterator[bytes]:
    library = _libzstd()
    assert library
    stream = ctypes.c_void_p(library.ZSTD_createDStream())
    space = ctypes.create_string_buffer(CHUNK)
    wanted = 1  # 0 once a frame has ended and its checksum was right
    try:
        library.ZSTD_initDStream(stream)
        for chunk in chunks:
            data = bytes(chunk)
            source = _Buffer(ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p), len(data), 0)
            full = False
            while source.position < source.size or (full and wanted):
                target = _Buffer(ctypes.addressof(space), CHUNK, 0)
                wanted = library.ZSTD_decompressStream(stream, ctypes.byref(target), ctypes.byref(source))
                if wanted < 0:
                    raise Damaged("a layer is damaged")
                full = target.position == CHUNK
                yield ctypes.string_at(space, target.position)
    finally:
        library.ZSTD_freeDStream(stream)
    if wanted:
        raise Damaged("a layer is cut short")


def _gunzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj(wbits=31)
    try:
        for chunk in chunks:
            while chunk:
                yield stream.decompress(chunk, CHUNK)
                chunk = stream.unconsumed_tail
        yield stream.flush()
    except zlib.error:
        raise Damaged("a layer is damaged") from None
    if not stream.eof:
        raise Damaged("a layer is cut short")


# By the codec that the sender names. Each yields pieces of bounded size, however well the input compressed.
DECODERS = {"zstd": _unzstd, "gzip": _gunzip}
