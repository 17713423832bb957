"""What a rule reports."""

import math
from dataclasses import dataclass, field

from ..analysis import targets
from ..records import Cell, Json, Params, format_params
from ..text import amount, moment, timestamp

KINDS = ("unreachable", "failed", "changed", "regression", "outlier", "throttled", "expectation", "stale")


@dataclass(slots=True)
class Finding:
    host: str
    device: str | None
    workload: str | None
    params: Params | None
    kind: str
    message: str
    since: float
    label: str | None = None
    topic: str = ""  # tells apart findings that agree in all else, and stays the same while one lasts
    cell: int | None = field(default=None, compare=False)  # the newest evidence
    twin: int | None = field(default=None, compare=False)  # the one other cell that it is held against

    @classmethod
    def about(cls, cell: Cell, kind: str, message: str, since: float) -> "Finding":
        topic = "quick" if cell.run.quick else ""
        where = (cell.host, cell.device, cell.workload, cell.params)
        return cls(*where, kind, message, since, cell.label, topic, cell.id)

    @property
    def subject(self) -> str:
        """As in `gpu-03:gpu1 bert batch=8`."""
        target = targets.spell(self.host, self.device, self.label)
        quick = "(quick)" if self.topic == "quick" else None
        return " ".join(filter(None, (target, self.workload, format_params(self.params or {}), quick)))

    def to_json(self) -> Json:
        names = ("host", "device", "label", "workload", "params", "kind", "message")
        return {**{name: getattr(self, name) for name in names}, "since": timestamp(self.since)}

    def __str__(self) -> str:
        return f"{self.subject}  {self.kind} since {moment(self.since)}: {self.message}"


def format_score(score: float, cell: Cell) -> str:
    return amount(math.exp(score if cell.higher_is_better else -score), cell.unit)


def format_gap(gap: float) -> str:
    """A difference of scores, as the share of speed that is lost."""
    return f"{100 * (1 - math.exp(-gap)):.0f} %"
