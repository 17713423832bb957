"""Receiving a shipped image: compressed layers in, a `docker save` archive out."""

from __future__ import annotations

import hashlib
import json
import struct
from pathlib import Path
from typing import IO, Iterable, Iterator

from .. import runtimes
from ..errors import AgentError
from ..files import chunks, remove_tree, whole_or_nothing
from ..protocol.install import Image, LoadFailure, PartHeader, Shipment
from ..tools import ToolFailed
from . import disk, images
from .decompress import DECODERS, Damaged, best_codec
from .tarstream import Member, tar_chunks

_SIZE = struct.Struct("<Q")  # leads a kept layer: its size once decompressed


def lacking(runtime: str, layers: list[str]) -> Shipment:
    """Which of an image's layers must be sent."""
    codec = best_codec()
    shared = runtimes.get(runtime).shared_layers(layers)
    if shared is None:
        needed = [layer for layer in layers if not _kept(layer, codec).exists()]
    else:
        needed = layers[shared:]
    return Shipment(list(dict.fromkeys(needed)), codec, keep=shared is None)


def load(
    body: IO[bytes], runtime: str, reference: str, image: Image, shipment: Shipment
) -> LoadFailure | None:
    """Loads an image. `body` is a series of parts, each after its PartHeader."""
    config_hash = hashlib.sha256()
    archive = tar_chunks(_members(body, reference, image, shipment, config_hash))
    try:
        runtimes.get(runtime).load_image(reference, archive, image)
    except ToolFailed as error:
        return LoadFailure(str(error), damaged=False)
    except Damaged as error:
        for layer in image.layers:
            remove_tree(_kept(layer, shipment.codec))
        return LoadFailure(str(error), damaged=True)
    images.mark_ours(runtime, reference, "sha256:" + config_hash.hexdigest())
    return None


def _members(
    body: IO[bytes], reference: str, image: Image, shipment: Shipment, config_hash: hashlib._Hash
) -> Iterator[Member]:
    absent, decode = set(image.layers), DECODERS[shipment.codec]
    part = _read_header(body)
    while part.layer:
        absent.discard(part.layer)
        stored = chunks(body, part.stored)
        if shipment.keep:
            stored = _keeping(stored, part.size, _kept(part.layer, shipment.codec))
        yield Member(_name(part.layer), part.size, decode(stored))
        part = _read_header(body)
    config = b"".join(chunks(body, part.stored))

    for layer in sorted(absent):
        if not shipment.keep:
            yield Member.of(_name(layer), b"")  # the runtime has it, and will not open this
            continue
        with _kept(layer, shipment.codec).open("rb") as file:
            (size,) = _SIZE.unpack(file.read(_SIZE.size))
            yield Member(_name(layer), size, decode(chunks(file)))

    # Last, so that an interrupted archive can never be loaded.
    config_hash.update(config)
    config_name = config_hash.hexdigest() + ".json"
    manifest = [{"Config": config_name, "RepoTags": [reference], "Layers": [*map(_name, image.layers)]}]
    yield Member.of(config_name, config)
    yield Member.of("manifest.json", json.dumps(manifest).encode())


def _read_header(body: IO[bytes]) -> PartHeader:
    line = body.readline()
    if not line.endswith(b"\n"):
        raise AgentError("the transfer ended early, and the image was not loaded. Run again")
    return PartHeader.parse(json.loads(line))


def _keeping(content: Iterable[bytes], size: int, path: Path) -> Iterator[bytes]:
    """Passes a compressed layer on, and saves it at `path`."""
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
