"""Receiving a shipped image: compressed layers in, a `docker save` archive out.

The body is a series of parts, each a line of JSON and then `stored` bytes. A layer's line is
{layer, size, stored}. The last part, {stored}, is the image's config.
"""

from __future__ import annotations

import hashlib
import json
import struct
from pathlib import Path
from typing import IO, Any, Iterable, Iterator

from ..errors import AgentError
from ..files import chunks, remove_tree, whole_or_nothing
from ..tools import ToolFailed
from . import disk, images
from .decompress import Damaged, best_codec, decompress
from .stores import store_of
from .tarstream import Entry, tar_chunks

_SIZE = struct.Struct("<Q")  # leads a kept layer: its size once decompressed


def part_header(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def wanted(runtime: str, layers: list[str]) -> dict[str, Any]:
    """The layers to send. A runtime that loads only whole archives has ours kept for it in layers/."""
    codec = best_codec()
    shared = store_of(runtime).shared_layers(layers)
    if shared is None:
        lacking = [layer for layer in layers if not _kept(layer, codec).exists()]
    else:
        lacking = layers[shared:]
    return {"layers": list(dict.fromkeys(lacking)), "codec": codec, "keep": shared is None}


def require_space(runtime: str, size: int) -> None:
    disk.require_space(store_of(runtime).folder(), 2 * size)  # loading spools the archive, then unpacks it


def load(
    body: IO[bytes], runtime: str, reference: str, image: dict[str, Any], codec: str, keep: bool
) -> str | None:
    """Returns what the runtime said if it refused the archive."""
    try:
        store_of(runtime).load(reference, tar_chunks(_entries(reference, image, codec, keep, body)), image)
    except (ToolFailed, Damaged) as error:
        for layer in image["layers"] if isinstance(error, Damaged) else ():
            remove_tree(_kept(layer, codec))
        return str(error)
    images.note_ours(runtime, reference)
    return None


def _entries(
    reference: str, image: dict[str, Any], codec: str, keep: bool, body: IO[bytes]
) -> Iterator[Entry]:
    absent = set(image["layers"])
    while "layer" in (part := _read_header(body)):
        absent.discard(part["layer"])
        stored = chunks(body, part["stored"])
        if keep:
            stored = _keeping(stored, part["size"], _kept(part["layer"], codec))
        yield Entry(_name(part["layer"]), part["size"], decompress(codec, stored))
    config = b"".join(chunks(body, part["stored"]))

    for layer in sorted(absent):
        if not keep:
            yield Entry.of(_name(layer), b"")  # the runtime has it, and will not open this
            continue
        with _kept(layer, codec).open("rb") as file:
            (size,) = _SIZE.unpack(file.read(_SIZE.size))
            yield Entry(_name(layer), size, decompress(codec, chunks(file)))

    # Last, so that an interrupted archive can never be loaded.
    config_name = hashlib.sha256(config).hexdigest() + ".json"
    manifest = [{"Config": config_name, "RepoTags": [reference], "Layers": [*map(_name, image["layers"])]}]
    yield Entry.of(config_name, config)
    yield Entry.of("manifest.json", json.dumps(manifest).encode())


def _read_header(body: IO[bytes]) -> dict[str, Any]:
    line = b""
    while not line.endswith(b"\n"):
        byte = body.read(1)
        if not byte:
            raise AgentError("the transfer ended early, and the image was not loaded. Run again")
        line += byte
    return dict(json.loads(line))


def _keeping(content: Iterable[bytes], size: int, path: Path) -> Iterator[bytes]:
    path.parent.mkdir(exist_ok=True)
    with whole_or_nothing(path) as partial, open(partial, "wb") as file:
        file.write(_SIZE.pack(size))
        for chunk in content:
            file.write(chunk)
            yield chunk


def _name(layer: str) -> str:
    return layer.rpartition(":")[2] + ".tar"


def _kept(layer: str, codec: str) -> Path:
    return disk.folder("layers", f"{_name(layer)}.{codec}")
