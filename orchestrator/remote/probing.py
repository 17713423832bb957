"""Asks a host what it is, and checks the answer."""

import json

from ..agent.protocol.probe import Probe
from ..errors import HostError
from .client import Agent

_MAX_BYTES = 1 << 20


def probe(agent: Agent, fresh: bool = False) -> Probe:
    return checked(agent.probe(reuse_runtimes=not fresh))


def checked(found: Probe) -> Probe:
    """Holds a live probe to more than its types, because plans are made from it."""
    if not found.system.arch or not found.runtimes:
        raise HostError("the host's description of itself makes no sense (it has no processor or runtime)")
    indexes = [gpu.index for gpu in found.gpus]
    if len(json.dumps(found.to_json())) > _MAX_BYTES or indexes != list(range(len(indexes))):
        raise HostError("the host's description of itself is too large, or misnumbers its GPUs")
    return found
