"""What an inventory may hold. Every model round-trips through JSON."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from ..errors import BadInput
from . import patterns
from .fields import (
    Address,
    Amount,
    Count,
    Device,
    Duration,
    Identifier,
    Jump,
    Name,
    Names,
    ParamValue,
    ParamValues,
    Pattern,
    Port,
    PositiveCount,
    PositiveDuration,
    User,
    Word,
    Words,
)
from .providers import PROVIDERS

Runtime = Literal["auto", "docker", "podman", "apptainer", "native"]

# A metric is ranked lowest first unless told otherwise, which for these would crown the slowest host.
_RATE = re.compile(r"(/|\bper )(s|sec|second|min|h)$|flop|\b(fps|iops|score|throughput|rate|speed)\b", re.I)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, populate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.spellings()}

    @classmethod
    def spellings(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]


class Expect(Model):
    gpus: Count | None = None
    isa: Words = []
    at_least: dict[str, Amount] = {}


class Rent(Model):
    provider: Literal[*PROVIDERS]  # type: ignore[valid-type]
    gpu: Word | None = None
    gpus: PositiveCount | None = None
    cpu: Word | None = None
    min_ram_gb: Amount | None = None
    min_reliability: float | None = Field(default=None, ge=0, le=1)
    max_usd_per_hour: Amount | None = None
    disk_gb: PositiveCount | None = None
    image: Word | None = None
    instance: Word | None = None


class Slurm(Model):
    partition: Word | None = None
    account: Word | None = None
    nodes: PositiveCount | None = None
    nodelist: Pattern | None = None
    gpus: Count | None = None
    time: Word | None = None
    options: Words = []
    setup: Words = []
    each_node: bool = False


class Host(Model):
    name: Name
    local: bool = False
    address: Address = ""  # the name, unless given
    port: Port | None = None
    user: User | None = None
    identity_file: Word | None = None
    jump: Jump | None = None
    transport: Literal["fabric", "openssh"] = "fabric"
    connect_timeout: PositiveDuration = 20.0
    runtime: Runtime = "auto"
    python: Word | None = None
    image: Word | None = None
    base_image: Word | None = None
    delivery: Literal["auto", "ship", "build", "pull"] = "auto"
    wheels: Word | None = None
    registry: Word | None = None
    hpl: Word | None = None
    workdir: Word = "~/.cache/orch"
    env: dict[Identifier, str] = {}
    tags: Names = []
    notes: str | None = None
    usd: Amount | None = None
    usd_per_hour: Amount | None = None
    expect: Expect = Field(default_factory=Expect)
    rent: Rent | None = None
    slurm: Slurm | None = None

    @property
    def rented_per_run(self) -> bool:
        return self.rent is not None and self.rent.instance is None

    @model_validator(mode="after")
    def _settle(self) -> Self:
        self.address = self.address or self.name
        if self.rent and (self.local or self.slurm):
            raise ValueError("a host with `rent` cannot also have `local` or `slurm`")
        return self


class Metric(Model):
    name: Word = "time"
    pattern: Word | None = None
    unit: str = "s"
    higher_is_better: bool = False

    @field_validator("pattern")
    @classmethod
    def _captures_one_number(cls, pattern: str | None) -> str | None:
        try:
            groups = 1 if pattern is None else re.compile(pattern).groups
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"not a valid regular expression: {error}") from None
        if groups != 1:
            raise ValueError(
                f"needs exactly one group round the number, as in 'took ([0-9.]+) s', but has {groups}. "
                "Write other groups as (?:...)"
            )
        return pattern

    @model_validator(mode="after")
    def _no_silent_guess(self) -> Self:
        if "higher_is_better" not in self.model_fields_set and _RATE.search(f"{self.name} {self.unit}"):
            raise ValueError("this looks like a rate or a score, so say `higher_is_better: true` (or false)")
        if "unit" not in self.model_fields_set and self.name != "time":
            self.unit = ""
        return self


class Workload(Model):
    name: str  # `orch run -- COMMAND` is named by its text
    folder: Path = Path()  # `files` and `dockerfile` are relative to it
    command: Word
    params: dict[Identifier, ParamValues] = {}
    metric: Metric = Field(default_factory=Metric)
    timeout: PositiveDuration | None = None
    files: Words = []
    device: Literal["cpu", "gpu", "any"] = "cpu"
    image: Word | None = None
    dockerfile: Word | None = None
    requirements: Words | None = None
    setup: Word | None = None
    mounts: Words = []
    # Only the catalog has these; see CATALOG_KEYS.
    description: str | None = None
    version: str | None = None
    quick: dict[str, ParamValue] = {}
    accepts: dict[str, ParamValues] = {}
    also_cpu: bool = False

    @model_validator(mode="after")
    def _one_environment(self) -> Self:
        if sum(choice is not None for choice in (self.image, self.dockerfile, self.requirements)) > 1:
            raise ValueError("give only one of `image`, `dockerfile` and `requirements`")
        return self


CATALOG_KEYS = ("description", "version", "quick", "accepts", "also_cpu")


class Suite(Model):
    hosts: Pattern | None = None
    workloads: dict[str, dict[str, ParamValues]] = {}
    schedule: Word | None = None
    device: Device | None = None
    label: Word | None = None
    quick: bool | None = None
    trials: PositiveCount | None = None
    runtime: Runtime | None = None
    timeout: PositiveDuration | None = None
    max_time: PositiveDuration | None = None
    wait: Duration | None = None
    cool_down: Duration | None = None
    max_cost: Amount | None = None
    hosts_at_once: PositiveCount | None = None

    @field_validator("workloads", mode="before")
    @classmethod
    def _names_alone(cls, given: Any) -> Any:
        """`[linpack, bert]` and `{linpack: }` mean those workloads with their default parameters."""
        names = [given] if isinstance(given, str) else given
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return {name: {} for name in names}
        if isinstance(given, dict):
            return {name: {} if params is None else params for name, params in given.items()}
        return given


class Email(Model):
    to: Words = Field(min_length=1)
    from_: Word = Field(alias="from")
    server: Word
    user: Word | None = None
    password: str | None = Field(default=None, repr=False)


class Alerts(Model):
    """${NAME} is left as typed, so that secrets are read only when an alert is sent."""

    webhook: Word | None = Field(default=None, repr=False)
    email: Email | None = None


class Retention(Model):
    """None keeps for ever."""

    samples_days: Count | None = None
    logs_days: Count | None = None


class Inventory(Model):
    path: Path
    hosts: dict[str, Host] = {}
    groups: dict[str, list[str]] = {}
    workloads: dict[str, Workload] = {}
    suites: dict[str, Suite] = {}
    alerts: Alerts = Field(default_factory=Alerts)
    retention: Retention = Field(default_factory=Retention)

    def select(self, pattern: str | None) -> list[str]:
        """Host and group names. No pattern means every host that costs nothing to start."""
        owned = [name for name, host in self.hosts.items() if host.rent is None]
        if pattern is not None:
            tags = {name: host.tags for name, host in self.hosts.items()}
            return patterns.select(pattern, tags | {name: [] for name in self.groups}, owned)
        if not owned:
            step = "Rented hosts are used only when --hosts names them" if self.hosts else "Add some"
            raise BadInput(f"{self.path} has no hosts of your own under `hosts`. {step}.")
        return owned
