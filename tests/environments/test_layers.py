"""The controller's cache of layers, filled from archives as either of Docker's stores writes them."""

import gzip
import hashlib
import json
from types import SimpleNamespace

import pytest
import zstandard

from orchestrator.agent.install.tarstream import Member, tar_chunks
from orchestrator.agent.protocol.install import Image
from orchestrator.environments.layers import LayerCache
from orchestrator.environments.sharing import Shared


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstandard.compress])
def test_a_layer_is_known_by_its_content_however_docker_compressed_it(tmp_path, compress):
    contents = [b"".join(tar_chunks([Member.of(name, name.encode() * 100_000)])) for name in ("one", "two")]
    image = Image("sha256:1", ["sha256:" + hashlib.sha256(content).hexdigest() for content in contents])
    members = [Member.of(f"blobs/{n}", compress(content)) for n, content in enumerate(contents)]
    members.append(Member.of("blobs/config", b'{"os": "linux"}'))
    members.append(Member.of("manifest.json", json.dumps([{"Config": "blobs/config"}]).encode()))
    cache = LayerCache(tmp_path, SimpleNamespace(save=lambda image_id: tar_chunks(members)), Shared())
    layers = list(cache.layers(image, image.layers, "gzip"))
    assert [gzip.decompress(layer.path.read_bytes()) for layer in layers] == contents
    assert cache.config(image) == b'{"os": "linux"}'
