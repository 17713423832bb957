"""Asks a host what it is, and checks the parts of the answer that the controller relies on."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from ..errors import HostError
from ..records import Json
from .link import Link

_MAX_BYTES = 1 << 20
_Amount = Annotated[float, Field(strict=True)] | None


class Note(BaseModel):
    kind: str = Field(max_length=100)
    message: str = Field(max_length=4000)


class _Cpu(BaseModel):
    model: str | None
    isa: list[str] | None
    cores: _Amount
    threads: _Amount
    usable_cores: _Amount
    usable_threads: _Amount


class _Memory(BaseModel):
    total_bytes: _Amount
    usable_bytes: _Amount


class _Gpu(BaseModel):
    index: int = Field(strict=True)
    vendor: str
    name: str | None
    uuid: str | None
    memory_bytes: _Amount


class _Probe(BaseModel):
    cpu: _Cpu
    memory: _Memory
    gpus: list[_Gpu] = Field(max_length=256)
    system: dict[str, Any]
    runtimes: list[str]
    runtime_problems: dict[str, str]
    warnings: list[Note]


def probe(link: Link, **arguments: Any) -> Json:
    return checked(link.call("probe.collect", within=180, **arguments))


def checked(found: Any) -> Json:
    try:
        gpus = _Probe.model_validate(found).gpus
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise HostError(
            f"the host's description of itself makes no sense (at {field or 'the top'})"
        ) from None
    if len(json.dumps(found)) > _MAX_BYTES or [gpu.index for gpu in gpus] != list(range(len(gpus))):
        raise HostError("the host's description of itself is too large, or misnumbers its GPUs")
    return found
