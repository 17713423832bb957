"""The newest attempts laid out as rows (host, label, device) by columns (cases)."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from ..agent.protocol.notice import Notice
from ..agent.protocol.probe import Probe
from ..agent.protocol.record import is_number
from ..analysis.results import Result
from ..records import Case, Cell, Machine, cards_of
from ..text import listing, percent, short_number
from . import wording

Place = tuple[str, str | None, str | None]  # host, label, device

DAY = 86400


@dataclass(eq=False)
class Row:
    id: int
    host: str
    label: str | None
    device: str | None
    name: str = ""  # tells it from every other row
    down: bool = False  # the host's newest attempt did not reach it
    is_older: bool = False  # measured well before the newest row
    entries: dict["Column", "Entry"] = field(default_factory=dict)

    @cached_property
    def newest(self) -> Cell:
        return max((entry.cell for entry in self.entries.values()), key=lambda cell: cell.run.recency)

    @cached_property
    def is_imported(self) -> bool:
        return all(entry.cell.run.source for entry in self.entries.values())

    @cached_property
    def machine(self) -> Machine:
        """The host when it was last seen."""
        known = (cell for entry in self.entries.values() for cell in entry.attempts if cell.machine.probe)
        return max(known, key=lambda cell: cell.run.recency, default=self.newest).machine

    @cached_property
    def hardware(self) -> str:
        return model_of(self.machine, self.device)


@dataclass(eq=False)
class Column:
    id: int
    case: Case
    metric: str
    unit: str
    higher_is_better: bool
    variant: str = ""  # what tells it from the workload's other columns
    entries: list["Entry"] = field(default_factory=list)

    @property
    def workload(self) -> str:
        return self.case[0]

    @property
    def params(self) -> dict[str, str]:
        return dict(self.case[2])

    @property
    def quick(self) -> bool:
        return self.case[3]

    @cached_property
    def title(self) -> str:
        return " ".join(filter(None, [self.workload, self.variant, "(quick)" if self.quick else ""]))

    @property
    def is_speed(self) -> bool:
        """False for a user's metric such as accuracy, where nothing is "faster"."""
        if self.higher_is_better:
            return self.unit.upper().endswith(("/S", "FLOPS"))
        return self.unit in wording.SECONDS_PER

    @cached_property
    def scored(self) -> list["Entry"]:
        """The entries that have a value, best first."""
        good = [entry for entry in self.entries if entry.result.value is not None]
        return sorted(good, key=lambda entry: entry.value, reverse=self.higher_is_better)

    def speedup(self, value: float, baseline: float) -> float | None:
        if value <= 0 or baseline <= 0:
            return None
        ratio = value / baseline if self.higher_is_better else baseline / value
        return ratio if math.isfinite(ratio * 100) else None  # also as a percentage


@dataclass(eq=False)
class Entry:
    id: int
    row: Row
    column: Column
    attempts: list[Cell]  # oldest first
    outdated: list[Notice] = field(default_factory=list)  # warnings; see outdated.py

    @property
    def cell(self) -> Cell:
        return self.attempts[-1]

    @cached_property
    def result(self) -> Result:
        return Result(self.cell)

    @property
    def hardware(self) -> str:
        """What it was measured on, which need not be what its row has now."""
        return model_of(self.cell.machine, self.row.device) or self.row.hardware

    @property
    def warnings(self) -> list[Notice]:
        return self.outdated + [Notice.parse(warning, lenient=True) for warning in self.result.warnings]

    @property
    def value(self) -> float:
        assert self.result.value is not None, "only for Column.scored"
        return self.result.value

    @property
    def margin(self) -> str:
        """The 95 % interval, by its longer side."""
        value, low, high = self.result.value, self.result.ci_low, self.result.ci_high
        if not value or low is None or high is None:
            return ""
        share = max(high - value, value - low) / abs(value)
        if share > 0.25:  # too lopsided for one figure
            return f"{short_number(low, 3)} to {short_number(high, 3)}"
        return "±" + percent(share)

    @property
    def epoch_seconds(self) -> float | None:
        seconds = self.cell.details.get("epoch_seconds") if self.cell.values else None
        return seconds if is_number(seconds) and seconds > 0 else None

    @property
    def last_good(self) -> Result | None:
        """For an attempt that gave nothing: the older number, to be shown as older."""
        if self.cell.values:
            return None
        return next((Result(cell) for cell in reversed(self.attempts) if cell.values), None)

    @property
    def is_older(self) -> bool:
        """Measured well before the rest of its row."""
        return is_dated(self.cell) and self.row.newest.run.time - self.cell.run.time > DAY

    @cached_property
    def badges(self) -> list[tuple[str, str]]:
        """Each a word and its tone."""
        badges = [("imported", "note")] if self.cell.run.source and not self.row.is_imported else []
        if not self.cell.values:
            return badges
        throttle = self.result.throttle
        if throttle.fault:
            badges.append(("throttled", "bad"))
        elif throttle.kind == "power":
            badges.append(("power cap", "note"))
        kinds = dict.fromkeys(warning.kind for warning in self.warnings)
        return badges + [(re.sub("[-_]", " ", kind), "warn") for kind in kinds]


@dataclass
class Table:
    """Rows and columns that have something to do with each other."""

    rows: list[Row]
    columns: list[Column]
    sorted_by: Column  # best first

    @property
    def title(self) -> str:
        sources = {entry.cell.run.source for column in self.columns for entry in column.entries}
        kind = "Quick runs" if self.columns[0].quick else "Full runs"
        if None in sources:
            return kind
        files = "from " + listing(sorted(PurePath(str(source)).name for source in sources))
        return f"{kind} imported {files}" if self.columns[0].quick else f"Imported {files}"


@dataclass
class Matrix:
    rows: list[Row]
    columns: list[Column]
    entries: list[Entry]
    tables: list[Table]


def is_dated(cell: Cell) -> bool:
    """A figure from a hand-kept table has only the date of its import."""
    return not cell.run.source or cell.machine.probe is not None


def model_of(machine: Machine, device: str | None) -> str:
    """The name of the CPU or of the cards that `device` stands for on that machine."""
    probe = machine.probe or Probe()
    if device == "cpu":
        return probe.cpu.model or ""
    return " + ".join(wording.tally(gpu.name or "GPU" for gpu in probe.cards(cards_of(device))))
