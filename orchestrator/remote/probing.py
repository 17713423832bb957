"""Asks a host what it is, and checks the answer."""

import json
from typing import Any

from ..errors import HostError
from ..probe_shape import misfit
from ..records import Json
from .link import Link

_MAX_BYTES = 1 << 20
_ALWAYS_THERE = ("cpu", "memory", "gpus", "system", "runtimes", "runtime_problems", "warnings")


def probe(link: Link, fresh: bool = False) -> Json:
    return checked(link.call("hardware.probe.collect", within=180, reuse_runtimes=not fresh))


def checked(found: Any) -> Json:
    field = misfit(found) or next((key for key in _ALWAYS_THERE if found.get(key) is None), None)
    if field:
        raise HostError(f"the host's description of itself makes no sense (at {field})")
    gpus = found["gpus"]
    if len(json.dumps(found)) > _MAX_BYTES or [gpu.get("index") for gpu in gpus] != list(range(len(gpus))):
        raise HostError("the host's description of itself is too large, or misnumbers its GPUs")
    return found
