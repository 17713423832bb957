"""The newest attempts laid out as rows (host, label, device) by columns (cases)."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from ..agent import stats
from ..agent.protocol.notice import Notice
from ..agent.protocol.record import is_number
from ..analysis import fairness, old_figures, software, table_runs
from ..analysis.ceilings import Usage
from ..analysis.compare import Comparison, compare
from ..analysis.outdated import Outdated
from ..analysis.past import Past
from ..analysis.results import MetricResult, Result
from ..analysis.speed import is_speed
from ..health import Finding
from ..records import Case, Cell, Json, Machine, model_of
from ..store.trends import MetricSpec
from ..text import listing, moment, short_version

Place = tuple[str, str | None, str | None]  # host, label, device

DAY = 86400
# The other kinds of finding show as a status, as `throttled`, or as a host that is down.
FINDING_BADGES = {
    "regression": "regressed",
    "outlier": "outlier",
    "expectation": "unmet expectation",
    "changed": "hardware changed",
    "hardware": "hardware fault",
}


@dataclass(eq=False)
class Row:
    id: int
    host: str
    label: str | None
    device: str | None
    name: str = ""  # tells it from every other row
    down: bool = False  # the host's newest attempt did not reach it
    is_older: bool = False  # measured well before the newest row
    tags: list[str] = field(default_factory=list)  # the host's, for the filter
    entries: dict["Column", "MatrixEntry"] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)  # see background.py

    @property
    def badges(self) -> list[tuple[str, str]]:
        """The text and the tone of each badge."""
        kinds = {finding.kind for finding in self.findings}
        sure = {finding.kind for finding in self.findings if finding.confirmed}
        return [_badge(word, kind in sure) for kind, word in FINDING_BADGES.items() if kind in kinds]

    @cached_property
    def newest(self) -> Cell:
        return max((entry.cell for entry in self.entries.values()), key=lambda cell: cell.run.recency)

    @cached_property
    def is_imported(self) -> bool:
        return all(entry.cell.run.source for entry in self.entries.values())

    @cached_property
    def machine(self) -> Machine:
        """The row's host, as it was when it was last probed."""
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
    entries: list["MatrixEntry"] = field(default_factory=list)

    @property
    def workload(self) -> str:
        return self.case.workload

    @property
    def params(self) -> dict[str, str]:
        return dict(self.case.params)

    @property
    def quick(self) -> bool:
        return self.case.quick

    @cached_property
    def title(self) -> str:
        return " ".join(filter(None, [self.workload, self.variant, "(quick)" if self.quick else ""]))

    @property
    def is_speed(self) -> bool:
        return is_speed(self.unit, self.higher_is_better)

    @cached_property
    def scored(self) -> list["MatrixEntry"]:
        """The entries that have a value, best first."""
        good = [entry for entry in self.entries if entry.result.value is not None]
        return sorted(good, key=lambda entry: entry.value, reverse=self.higher_is_better)

    @cached_property
    def unlike_precisions(self) -> str | None:
        return fairness.unlike_precisions((entry.row.name, entry.cell) for entry in self.scored)

    def holds(self, attempt: Cell) -> bool:
        """Whether an attempt at its workload and parameters has its version and, if it is good, its score."""
        if attempt.version != self.case.version:
            return False
        score = (attempt.metric, attempt.unit, attempt.higher_is_better)
        return score == (self.metric, self.unit, self.higher_is_better) or not attempt.values

    def speedup(self, value: float, baseline: float) -> float | None:
        if value <= 0 or baseline <= 0:
            return None
        ratio = value / baseline if self.higher_is_better else baseline / value
        return ratio if math.isfinite(ratio * 100) else None  # also as a percentage


@dataclass(eq=False)
class MatrixEntry:
    """The attempts at one row and column. It shows the latest."""

    id: int
    row: Row
    column: Column
    attempts: list[Cell]  # oldest first
    past: Past
    outdated: list[Notice] = field(default_factory=list)  # warnings; see analysis/outdated.py
    usage: Usage | None = None
    # These four come from the whole history; see background.py.
    findings: list[Finding] = field(default_factory=list)
    failures_before: list[Cell] = field(default_factory=list)  # the run of them that a good result ended
    usual_value: float | None = None
    unjudged: set[int] = field(default_factory=set)  # attempts that `orch check` does not hold to that value
    _comparisons: dict["MatrixEntry", Comparison] = field(default_factory=dict)

    @property
    def cell(self) -> Cell:
        return self.attempts[-1]

    @cached_property
    def result(self) -> Result:
        return Result(self.cell, self.past)

    def against(self, base: "MatrixEntry") -> Comparison:
        """Of its score. Several sections ask for the same pairs."""
        if base not in self._comparisons:
            self._comparisons[base] = compare(self.result, base.result)
        return self._comparisons[base]

    @property
    def hardware(self) -> str:
        """What it was measured on, which need not be what its row has now."""
        return model_of(self.cell.machine, self.row.device) or self.row.hardware

    @cached_property
    def details(self) -> Json:
        return self.cell.details

    @cached_property
    def software(self) -> dict[str, str]:
        return software.versions(self.cell, self.details)

    @cached_property
    def history(self) -> list[Cell]:
        """The attempts without the variants of `orch ab`, which are meant to differ."""
        return [cell for cell in self.attempts if cell.variant is None]

    @cached_property
    def values(self) -> list[float | None]:
        """The value of each cell of `history`, without the cost of its interval."""
        return [stats.mean(values) if (values := cell.values) else None for cell in self.history]

    @property
    def troubles(self) -> list[list[str]]:
        """A title and a text for each finding that has a badge, and for the failure before this result."""
        found = [
            [_finding_title(finding), f"Since {moment(finding.since)}: {finding.qualified}"]
            for finding in self.findings
            if finding.kind in FINDING_BADGES
        ]
        if self.failures_before:
            found.append(["failed before", _failure_note(self.failures_before, self.cell)])
        return found

    @property
    def warnings(self) -> list[Notice]:
        return self.outdated + self.result.warnings

    @property
    def value(self) -> float:
        assert self.result.value is not None, "only for Column.scored"
        return self.result.value

    @cached_property
    def metrics(self) -> dict[MetricSpec, MetricResult]:
        """The further ones."""
        return _further_metrics(self.result)

    @cached_property
    def last_metrics(self) -> list[MetricSpec]:
        """Those of the newest good result, whose history a failure does not end."""
        return list(_further_metrics(self.last_good or self.result))

    def figure(self, name: str) -> float | None:
        """That detail of a good result, if it is a number above zero."""
        value = self.details.get(name)
        return value if is_number(value) and value > 0 and self.cell.values else None

    @property
    def is_blank(self) -> bool:
        """Whether it stands for an empty field of an imported table."""
        return self.cell.reason == table_runs.NOT_RUN and not is_dated(self.cell)

    @property
    def last_good(self) -> Result | None:
        """The newest good result, if the latest attempt gave none."""
        if self.cell.values:
            return None
        return next((Result(cell) for cell in reversed(self.attempts) if cell.values), None)

    @property
    def is_older(self) -> bool:
        """Whether it was measured well before the rest of its row."""
        if any(warning.kind == old_figures.KIND for warning in self.warnings):
            return True
        # An undated figure's import says nothing of the age of a dated one.
        is_known = has_history(self.cell) and (is_dated(self.cell) or has_history(self.row.newest))
        return is_known and self.row.newest.run.time - self.cell.run.time > DAY

    @property
    def own_notes(self) -> str:
        """Those of its table's notes that the row, which shows the newest, would misstate."""
        return "; ".join(old_figures.changed_notes(self.cell, self.row.newest))

    @cached_property
    def badges(self) -> list[tuple[str, str]]:
        """The text and the tone of each badge."""
        badges = [("imported", "note")] if self.cell.run.source and not self.row.is_imported else []
        badges += [_badge(_finding_title(f), f.confirmed) for f in self.findings if f.kind in FINDING_BADGES]
        if not self.cell.values:
            return badges
        if self.failures_before:
            badges.append(("failed before", "warn"))
        if chosen := fairness.chosen_precision(self.cell):
            badges.append((chosen, "warn" if self.column.unlike_precisions else "note"))
        throttle = self.result.throttle
        if throttle.fault:
            badges.append(("throttled", "bad"))
        elif throttle.kind == "power":
            badges.append(("power cap", "note"))
        kinds = dict.fromkeys(warning.kind for warning in self.warnings)
        return badges + [(re.sub("[-_]", " ", kind), "warn") for kind in kinds]


@dataclass
class Table:
    """Columns that are linked by common hosts, with their rows."""

    rows: list[Row]
    columns: list[Column]
    sorted_by: Column  # best first

    @property
    def caption(self) -> str:
        """What sets the table apart from one of full runs that were made here, if anything does."""
        sources = {entry.cell.run.source for column in self.columns for entry in column.entries}
        if None in sources:
            return "Quick runs" if self.columns[0].quick else ""
        files = listing(sorted(PurePath(str(source)).name for source in sources))
        return f"Quick runs imported from {files}" if self.columns[0].quick else f"Imported from {files}"


@dataclass
class Matrix:
    rows: list[Row]
    columns: list[Column]
    entries: list[MatrixEntry]
    tables: list[Table]
    outdated: Outdated

    @cached_property
    def metrics(self) -> dict[MetricSpec, int]:
        """The id of each further metric."""
        found = dict.fromkeys(metric for entry in self.entries for metric in entry.last_metrics)
        return {metric: i for i, metric in enumerate(found)}


def _badge(title: str, is_confirmed: bool) -> tuple[str, str]:
    return (title, "bad") if is_confirmed else (f"{title}, not confirmed", "warn")


def _finding_title(finding: Finding) -> str:
    word = FINDING_BADGES[finding.kind]
    return f"{word}: {finding.further}" if finding.further else word


def _failure_note(failures: list[Cell], good: Cell) -> str:
    last, first = failures[0], failures[-1]
    version = f" with version {short_version(last.version)}" if last.version != good.version else ""
    streak = f" ({len(failures)} in a row since {moment(first.run.started)})" if last is not first else ""
    return f"Run {last.run.name} on {moment(last.run.started)}{version} ended as {last.status}{streak}" + (
        f": {last.reason}" if last.reason else "."
    )


def _further_metrics(result: Result) -> dict[MetricSpec, MetricResult]:
    further = result.further_metrics.items()
    return {MetricSpec(name, found.unit, found.higher_is_better): found for name, found in further}


def is_dated(cell: Cell) -> bool:
    """Whether a cell's date is that of its measurement. A table's figure has only that of its import."""
    return not cell.run.source or cell.machine.probe is not None


def has_history(cell: Cell) -> bool:
    """Whether its attempts can be drawn over time, as they can for a table that dates its rows."""
    return is_dated(cell) or bool(table_runs.stamp_of(cell.run))


def software_of(entries: Iterable[MatrixEntry]) -> dict[str, list[str]]:
    """For each piece of software, the versions that the entries ran with."""
    return software.merged(entry.software for entry in entries)
