"""The words that every part shares. Unknown is None, never 0. Times are epoch seconds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from .agent import stats
from .agent.protocol.counters import JobCounters
from .agent.protocol.environment import Installed
from .agent.protocol.experiment import Experiment
from .agent.protocol.journal import Reading
from .agent.protocol.notice import Notice
from .agent.protocol.probe import Probe
from .agent.protocol.record import is_number
from .agent.protocol.samples import Samples
from .text import tally

Json = dict[str, Any]  # for what belongs to the user or to an outside service, and for JSON on its way out
Value = str | int | float | bool
Params = dict[str, Value]

IMPORTED = "imported"  # the version of a workload that is not ours, from a table
RENAMED = "built-in "  # before the name of a workload that `orch verify` runs beside a user's of that name

# Any other detail stays as it was reported: the mean of a user's total or timestamp would mean nothing.
_AVERAGED = {"epoch_seconds", "step_seconds", "solve_seconds", "node_step_seconds", "phases"}


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    INVALID = "invalid"  # it ran, but its answer is wrong
    SKIPPED = "skipped"  # does not apply to this hardware
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    BUSY = "busy"
    CANCELLED = "cancelled"
    PENDING = "pending"  # its run has not ended, or has not been collected


FAILURES = frozenset({Status.FAILED, Status.INVALID, Status.TIMEOUT})
MISSING = frozenset({Status.UNREACHABLE, Status.BUSY, Status.CANCELLED, Status.PENDING})


@dataclass(slots=True)
class Trial:
    """One fresh process. Its times are on the host's clock."""

    number: int
    status: Status
    value: float | None = None
    seconds: float | None = None  # of the whole process
    reason: str | None = None
    span: list[float] | None = None  # start and stop of the timed part
    details: Json = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    metrics: dict[str, Reading] = field(default_factory=dict)  # other than the score
    # The bulky trace, filled by Store.load_traces.
    steps: list[list[float]] = field(default_factory=list)  # each [end, seconds, items]
    samples: Samples = field(default_factory=Samples)
    log: str = ""


@dataclass(slots=True)
class RentedBox:
    provider: str | None = None
    instance: str | int | None = None
    machine_id: str | int | None = None  # the provider's name for the machine that the box is on
    borrowed: bool = False  # the user rented it, so it outlives the run


@dataclass(slots=True)
class Machine:
    """A host as one run saw it."""

    name: str
    probe: Probe | None = None  # None if it was never seen
    address: str | None = None
    user: str | None = None
    tags: list[str] = field(default_factory=list)
    notes: str | None = None
    usd: float | None = None
    usd_per_hour: float | None = None
    rental: RentedBox | None = None
    counters: JobCounters | None = None  # None if they were not recorded; see analysis/counters.py


@dataclass(slots=True)
class Run:
    id: int
    uid: str  # unique across stores, and the name of the run's folder on each host
    started: float
    finished: float | None = None
    label: str | None = None
    quick: bool = False
    suite: str | None = None
    source: str | None = None  # the file it was imported from
    bill_usd: float | None = None  # estimate for everything rented, failed boxes included
    corrected: float | None = field(default=None, compare=False)  # its time in the store's order
    ab: Experiment | None = None  # if `orch ab` made it
    hidden: bool = False  # by `orch store hide`: it is kept, and counts nowhere
    retry_of_uid: str | None = None  # of an imported retry; one that was made here has it in its plan

    @property
    def time(self) -> float:
        """When it started, corrected so that a later run never has an earlier time. See store/order.py."""
        return self.started if self.corrected is None else self.corrected

    @property
    def recency(self) -> tuple[float, int]:
        """Of two runs, the later has the greater. Never compare `started`: clocks jump."""
        return self.time, self.id

    @property
    def name(self) -> str:
        return f"{self.id:04d}"


class Case(NamedTuple):
    """What was measured. Cells are ranked together only if it is equal."""

    workload: str
    version: str
    params: tuple[tuple[str, str], ...]  # names and values as text, sorted
    quick: bool

    @classmethod
    def of(cls, workload: str, version: str, params: Params, quick: bool) -> "Case":
        return cls(workload, version, tuple(sorted((k, format_value(v)) for k, v in params.items())), quick)

    @property
    def in_any_version(self) -> "Case":
        return Case(self.workload, "", self.params, self.quick)


class Measure(NamedTuple):
    """A metric of a cell, with its value in each trial."""

    name: str
    unit: str
    higher_is_better: bool | None
    values: list[float]


@dataclass(slots=True)
class Cell:
    """One run, host, device, workload and parameter set."""

    run: Run
    machine: Machine
    device: str | None  # cpu, gpu0, gpu0+1; None if the host was never seen
    workload: str
    version: str
    params: Params
    metric: str
    unit: str
    higher_is_better: bool
    status: Status
    reason: str | None = None
    runtime: str | None = None
    environment: Installed | None = None
    warnings: list[Notice] = field(default_factory=list)
    reproduce: str | None = None  # the command that measures it again
    trials: list[Trial] = field(default_factory=list)
    id: int = 0  # given by the store
    variant: int | None = None  # its index in `run.ab.variants`; 0 is the baseline

    @property
    def host(self) -> str:
        return self.machine.name

    @property
    def asked_host(self) -> str:
        """The host in its command, if it has one. For a cluster's node, that is the cluster."""
        return (self.reproduce or "").partition(" --hosts ")[2].partition(" ")[0]

    @property
    def cluster(self) -> str | None:
        """That of a node of `each_node`, named HOST-NODE. Both may hold hyphens, but its command has HOST."""
        asked = self.asked_host.strip("'")
        return asked if asked and self.host.startswith(f"{asked}-") else None

    @property
    def label(self) -> str | None:
        return self.run.label

    @property
    def values(self) -> list[float]:
        """The trials' scores; none unless the whole cell is good."""
        if self.status is not (ok := Status.OK):
            return []
        return [t.value for t in self.trials if t.status is ok and t.value is not None]

    @property
    def measures(self) -> list[Measure]:
        """The score, and then each further metric that every trial of a good cell gave alike."""
        found = [Measure(self.metric, self.unit, self.higher_is_better, self.values)]
        good = [t.metrics for t in self.trials if t.status is Status.OK] if found[0].values else [{}]
        for name, first in good[0].items():
            scale, readings = (first.unit, first.higher_is_better), (metrics.get(name) for metrics in good)
            values = [r.value for r in readings if r and (r.unit, r.higher_is_better) == scale]
            if len(values) == len(good) and name != self.metric:
                found.append(Measure(name, *scale, values))
        return found

    @property
    def details(self) -> Json:
        """What the workload reported in the trial nearest the score; without a score, in the last trial.

        The times that follow from a trial's value are averaged as the score is, so that they agree with it.
        """
        if not (values := self.values):
            return self.trials[-1].details if self.trials else {}
        good, score = [t for t in self.trials if t.status is Status.OK], stats.mean(values)
        details = dict(min(reversed(good), key=lambda trial: abs((trial.value or 0) - score)).details)
        for name in _AVERAGED & details.keys():
            details[name] = _mean_time(details[name], [trial.details.get(name) for trial in good])
        nodes = details.get("node_step_seconds")
        if "slowest_node" in details and isinstance(nodes, dict) and nodes:
            details["slowest_node"] = max(nodes, key=lambda node: is_number(nodes[node]) and nodes[node])
        return details

    @property
    def gpu_indexes(self) -> list[int]:
        return cards_of(self.device)

    @property
    def case(self) -> Case:
        return Case.of(self.workload, self.version, self.params, self.run.quick)

    @property
    def never_saw_host(self) -> bool:
        """It ended before its host was probed. A table's figure has no device either, but is no such cell."""
        return self.device is None and not self.trials and self.status is not Status.SKIPPED


def _mean_time(own: Any, of_trials: list[Any]) -> Any:
    """The mean of a time, or of each time in a table of them. Details are the user's, and may be anything."""
    if not isinstance(own, dict):
        return stats.mean(list(filter(is_number, of_trials))) if is_number(own) else own
    tables = [table for table in of_trials if isinstance(table, dict)]
    numbers = [name for name, value in own.items() if is_number(value)]
    return own | {name: _mean_time(own[name], [table.get(name) for table in tables]) for name in numbers}


def device_name(cards: Sequence[int]) -> str:
    """`gpu0+1` for those two cards, and `cpu` for none."""
    return "gpu" + "+".join(map(str, cards)) if cards else "cpu"


def cards_of(device: str | None) -> list[int]:
    """The indexes of the GPUs that a device's name lists."""
    return list(_cards_of(device))


@lru_cache(maxsize=1024)
def _cards_of(device: str | None) -> tuple[int, ...]:
    listed = device[3:] if device and device.startswith("gpu") else ""
    return tuple(int(index) for index in listed.split("+") if index)


def model_of(machine: Machine, device: str | None) -> str:
    """The name of the CPU or of the cards that `device` stands for on that machine."""
    probe = machine.probe or Probe()
    if device == "cpu":
        return probe.cpu.model or ""
    return " + ".join(tally(gpu.name or "GPU" for gpu in probe.cards(cards_of(device))))


def format_value(value: Value) -> str:
    """A parameter's value as it is typed after --set."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_params(params: Params) -> str:
    return " ".join(f"{name}={format_value(value)}" for name, value in params.items())
