"""The types of the probe's fields that the controller reads. A probe comes from a host or a file."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

_Amount = Annotated[float, Field(ge=0, lt=1e100)]
_STRICT = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class Note(BaseModel):
    model_config = _STRICT
    kind: str = Field(max_length=100)
    message: str = Field(max_length=4000)


def _part(name: str, texts: str = "", numbers: str = "", **others: Any) -> Any:
    """Any of its fields may be unknown or absent."""
    kinds = dict.fromkeys(texts.split(), str) | dict.fromkeys(numbers.split(), _Amount) | others
    fields: dict[str, Any] = {field: (kind | None, None) for field, kind in kinds.items()}
    return create_model(name, __config__=_STRICT, **fields)


_Gpu = _part(
    "Gpu",
    texts="vendor name uuid driver compute_capability gfx_target",
    numbers="index memory_bytes power_limit_w",
    pcie=_part("Pcie", numbers="width max_width generation max_generation"),
)
_Probe = _part(
    "Probe",
    texts="machine_id hostname",
    system=_part(
        "System",
        texts="os kernel arch glibc virtualization",
        numbers="free_disk_bytes",
        python=_part("Python", texts="version executable"),
    ),
    cpu=_part(
        "Cpu",
        texts="vendor model microarchitecture governor",
        numbers="sockets cores threads usable_cores usable_threads numa_nodes peak_gflops",
        isa=list[str],
    ),
    memory=_part("Memory", numbers="total_bytes usable_bytes channels speed_mts"),
    gpus=list[_Gpu],  # type: ignore[valid-type]
    runtimes=list[str],
    runtime_problems=dict[str, str],
    warnings=list[Note],
)


def misfit(probe: object) -> str | None:
    """The first field of a wrong type, if there is one."""
    try:
        _Probe.model_validate(probe)
    except ValidationError as error:
        return ".".join(map(str, error.errors()[0]["loc"])) or "the top"
    return None
