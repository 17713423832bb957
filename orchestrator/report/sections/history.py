"""Change over time: each host's runs, and its results before and after a label."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from ...agent import stats
from ...analysis import table_runs
from ...analysis.compare import Comparison, compare
from ...records import Cell, Json
from ...store.trends import MetricSpec
from ..matrix import Matrix, MatrixEntry, has_history
from ..metrics import Change, change
from ..timeline import extremes
from ..wording import as_shown
from .section import Contents, Section

POINTS_IN_ALL = 100_000


class Link(NamedTuple):
    """Indexes into the chart's data."""

    host: int
    line: int | None = None


class History(Section):
    def __init__(self, contents: Contents) -> None:
        super().__init__(contents)
        self.changes, self.lines = _changes(contents.matrix), _lines(contents.matrix)
        drawn = {line["metric"] for lines in self.lines.values() for line in lines}
        self.metrics = {metric: i for metric, i in contents.matrix.metrics.items() if i in drawn}
        self.is_empty = not (self.changes or self.lines)
        self._hosts = {host: i for i, host in enumerate(self.lines)}
        falls = [f for f in contents.findings or () if f.kind == "regression" and f.host in self._hosts]
        dips = {host: _lowest(contents.matrix, lines) for host, lines in self.lines.items()}
        first = (
            min(falls, key=lambda f: bool(f.further)).host
            if falls
            else min(dips, key=dips.__getitem__, default="")
        )
        self.first = self._hosts.get(first, 0)

    def link_to_host(self, host: str) -> Link | None:
        return Link(self._hosts[host]) if host in self._hosts else None

    def link_to_line(self, entry: MatrixEntry, further: str | None) -> Link | None:
        """To the line of an entry's score, or of its further metric of that name, if there is one."""
        ids = (self.metrics.get(metric, -1) for metric in entry.last_metrics if metric.name == further)
        wanted = entry.id, next(ids, -1) if further else None
        lines = [(line["entry"], line["metric"]) for line in self.lines.get(entry.row.host, ())]
        return Link(self._hosts[entry.row.host], lines.index(wanted)) if wanted in lines else None

    def proven(self, before: MatrixEntry, after: MatrixEntry) -> list[tuple[MetricSpec, Change]]:
        """The further metrics that became better or worse."""
        found = ((metric, change(metric, after, before)) for metric in after.metrics)
        return [(metric, moved) for metric, moved in found if moved and moved.verdict]

    def data(self) -> Json:
        return {"history": list(self.lines.values())}


def _changes(matrix: Matrix) -> list[tuple[MatrixEntry, MatrixEntry, Comparison]]:
    """Before, after and the verdict: each label of a device against the one first measured before it."""
    states = defaultdict(list)
    for column in matrix.columns:
        for entry in column.scored:
            if entry.cell.variant is None:
                states[entry.row.host, entry.row.device, column].append(entry)
    found = []
    for entries in states.values():
        entries.sort(key=lambda entry: (entry.attempts[0].run.recency, entry.attempts[0].id))
        found += [(a, b, compare(b.result, a.result)) for a, b in pairwise(entries)]
    return sorted(found, key=lambda change: (change[1].row.id, change[1].column.id))


def _lines(matrix: Matrix) -> dict[str, list[Json]]:
    """Per host, a line for each metric of each entry that has been measured more than once."""
    repeated = [e for e in matrix.entries if has_history(e.cell) and len(e.values) - e.values.count(None) > 1]
    most = max(8, min(400, POINTS_IN_ALL // max(1, sum(1 + len(entry.last_metrics) for entry in repeated))))
    lines, looks = defaultdict(list), _looks(repeated)
    for entry in repeated:
        kept = extremes(entry.values, most)
        scores = {"y": [as_shown(entry.values[i]) for i in kept], "usual": as_shown(entry.usual_value)}
        lines[entry.row.host].append(_line(entry, None, kept, looks[entry]) | scores)
        for metric, past in _past_values(entry).items():
            kept = extremes([stats.mean(values) if values else None for values in past], most)
            found = [stats.estimate(past[i]) if past[i] else (None, None, None) for i in kept]
            figures = {key: [as_shown(own[i]) for own in found] for i, key in enumerate(("y", "low", "high"))}
            lines[entry.row.host].append(_line(entry, matrix.metrics[metric], kept, looks[entry]) | figures)
    return lines


def _looks(entries: list[MatrixEntry]) -> dict[MatrixEntry, int]:
    """The number of each line's colour and sign. A column has the same on every host, for its first row."""
    places, rows = {}, Counter[tuple[str, int]]()
    for entry in entries:
        places[entry] = rows[entry.row.host, entry.column.id], entry.column.id
        rows[entry.row.host, entry.column.id] += 1
    numbers = {place: number for number, place in enumerate(sorted(set(places.values())))}
    return {entry: numbers[place] for entry, place in places.items()}


def _line(entry: MatrixEntry, metric: int | None, kept: list[int], look: int) -> Json:
    cells = [entry.history[i] for i in kept]
    return {
        "entry": entry.id,
        "metric": metric,
        "look": look,
        "t": [table_runs.clock_of(cell.run) for cell in cells],
        "notes": {i: note for i, cell in enumerate(cells) if (note := _note(cell))},
        "gaps": [i for i, cell in enumerate(cells) if not cell.values],
    }


def _note(cell: Cell) -> str:
    """Why a point has no value, and what its row in a table notes."""
    if table_runs.is_table(cell.run):
        return "; ".join(filter(None, [cell.reason, cell.machine.notes]))
    return "" if cell.values else cell.status.value


def _lowest(matrix: Matrix, lines: list[Json]) -> float:
    """The lowest score in a host's lines, as a share of its usual level."""
    points = ((line, y) for line in lines if line.get("usual") for y in line["y"] if y)
    shares = (matrix.entries[line["entry"]].column.speedup(y, line["usual"]) for line, y in points)
    return min(filter(None, shares), default=1)


def _past_values(entry: MatrixEntry) -> dict[MetricSpec, list[list[float]]]:
    """The trials' values of each further metric in every attempt, if more than one gave it."""
    found: dict[MetricSpec, list[list[float]]] = {m: [[]] * len(entry.history) for m in entry.last_metrics}
    for index, cell in enumerate(entry.history if found else []):
        for name, unit, higher_is_better, values in cell.measures[1:]:
            if past := found.get(MetricSpec(name, unit, higher_is_better)):
                past[index] = values
    return {metric: past for metric, past in found.items() if sum(map(bool, past)) > 1}
