"""What an inventory may hold. Every model round-trips through JSON."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..errors import BadInput
from ..redact import Secrets
from ..text import suggest
from . import patterns
from .builtin import catalog
from .fields import (
    Address,
    Amount,
    Count,
    Duration,
    Identifier,
    Jump,
    Model,
    Name,
    Names,
    ParamValues,
    Pattern,
    Port,
    PositiveCount,
    PositiveDuration,
    Runtime,
    User,
    Version,
    Word,
    Words,
)
from .options import Options
from .providers import PROVIDERS
from .workload import Workload


class Expect(Model):
    gpus: Count | None = None
    isa: Words = []
    memory_gb: Amount | None = None
    driver: Version | None = None
    power_limit_w: Amount | None = None
    at_least: dict[str, Amount] = {}

    @property
    def bounds(self) -> dict[str, float]:
        """`at_least`, without the zeros, by which a host is let off a default."""
        return {workload: least for workload, least in self.at_least.items() if least > 0}

    @property
    def of_hardware(self) -> bool:
        """Whether a probe can tell of any of it."""
        return bool(self.isa) or {self.gpus, self.memory_gb, self.driver, self.power_limit_w} != {None}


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
    transport: Literal["auto", "fabric", "openssh"] = "auto"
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

    def runs_on_own_python(self, runtime: str) -> bool:
        """Whether the built-in workloads use its `python:` under this runtime."""
        return bool(self.python) and (runtime == "native" or (runtime == "auto" and not self.image))

    @model_validator(mode="after")
    def _settle(self) -> Self:
        self.address = self.address or self.name
        if self.rent and (self.local or self.slurm):
            raise ValueError("a host with `rent` cannot also have `local` or `slurm`")
        return self


class Suite(Options):
    workloads: dict[str, dict[str, ParamValues]] = {}
    schedule: Word | None = None
    before: Word | None = None  # commands for the controller, run for each {host}
    after: Word | None = None
    # Narrower than their flags: at most a year.
    timeout: PositiveDuration | None = None
    max_time: PositiveDuration | None = None
    wait: Duration | None = None
    cool_down: Duration | None = None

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
    """Where alerts go. ${NAME} is left as typed, so that secrets are read only when one is sent."""

    webhook: Word | None = Field(default=None, repr=False)
    email: Email | None = None


class Retention(Model):
    """How long samples and logs are kept; None is for ever."""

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
    suite_mistakes: dict[str, str] = {}  # those that stop only the use of their suite, with file and line

    def secrets(self) -> Secrets:
        """What a report or an export must hide."""
        alerts = (self.alerts.webhook, self.alerts.email and self.alerts.email.password)
        envs = [owner.env for owners in (self.hosts, self.workloads) for owner in owners.values()]
        return Secrets.for_sharing(envs, (os.path.expandvars(text) for text in alerts if text))

    def select(self, pattern: str | None, clusters: dict[str, str] | None = None) -> list[str]:
        """Host and group names. No pattern means every host that costs nothing to start.

        A pattern picks the nodes in `clusters` too, by their own name or their cluster's.
        """
        owned = [name for name, host in self.hosts.items() if host.rent is None]
        if pattern is not None:
            tags = {name: host.tags for name, host in self.hosts.items()}
            others = (name for name in [*self.groups, *(clusters or ())] if name not in tags)
            return patterns.select(pattern, tags | {name: [] for name in others}, owned, clusters)
        if not owned:
            step = "Rented hosts are used only when --hosts names them" if self.hosts else "Add some"
            raise BadInput(f"{self.path} has no hosts of your own under `hosts`. {step}.")
        return owned

    def members_of(self, name: str) -> list[Host]:
        """The hosts of a group, or the host of that name."""
        return [self.hosts[member] for member in self.groups.get(name, [name])]

    def select_hosts(self, pattern: str | None) -> list[Host]:
        """The hosts behind a pattern, each once. A group stands for its members."""
        hosts = {host.name: host for name in self.select(pattern) for host in self.members_of(name)}
        return list(hosts.values())

    def workload(self, name: str) -> Workload:
        """The user's or the built-in workload of that name."""
        if name not in (known := catalog() | self.workloads):
            raise BadInput(
                f"There is no workload {name!r}. {suggest(name, known)} `orch workloads` lists them."
            )
        return known[name]

    def suite(self, name: str) -> Suite:
        """The suite of that name, if it can be run."""
        if name not in self.suites:
            raise BadInput(f"{self.path} has no suite {name!r}. {suggest(name, self.suites, 'Suites')}")
        if name in self.suite_mistakes:
            raise BadInput(self.suite_mistakes[name])
        return self.suites[name]
