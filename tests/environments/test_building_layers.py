"""A layer that reached one host damaged is not taken from the others."""

import hashlib

import zstandard

from orchestrator.environments.layers import LayerCache
from orchestrator.environments.sharing import Shared


def test_only_layers_that_are_damaged_in_the_cache_are_forgotten(tmp_path):
    digests = {}
    for content, stored in ((b"sound", zstandard.compress(b"sound")), (b"rotten", b"noise")):
        digests[content] = hashlib.sha256(content).hexdigest()
        (tmp_path / f"{digests[content]}-{len(content)}.zstd").write_bytes(stored)
    cache = LayerCache(tmp_path, None, Shared())
    cache.forget_damaged(digests.values())
    assert [content for content in digests if cache.cached(digests[content])] == [b"sound"]
