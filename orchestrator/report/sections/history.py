"""Change over time: each host's runs, and its results before and after a label."""

from collections import defaultdict
from itertools import pairwise

from ...analysis.compare import Comparison, compare
from ...records import Json
from ..matrix import Matrix, MatrixEntry, is_dated
from ..timeline import extremes
from ..wording import rounded
from .section import Contents, Section

POINTS_IN_ALL = 100_000


class History(Section):
    def __init__(self, contents: Contents) -> None:
        super().__init__(contents)
        self.changes, self.lines = _changes(contents.matrix), _lines(contents.matrix)
        self.is_empty = not (self.changes or self.lines)

    def data(self) -> Json:
        return {"history": list(self.lines.values())}


def _changes(matrix: Matrix) -> list[tuple[MatrixEntry, MatrixEntry, Comparison]]:
    """Before, after and the verdict: each label of a device against the one first measured before it."""
    states = defaultdict(list)
    for column in matrix.columns:
        for entry in column.scored:
            states[entry.row.host, entry.row.device, column].append(entry)
    found = []
    for entries in states.values():
        entries.sort(key=lambda entry: (entry.attempts[0].run.recency, entry.attempts[0].id))
        found += [(a, b, compare(b.result, a.result)) for a, b in pairwise(entries)]
    return sorted(found, key=lambda change: (change[1].row.id, change[1].column.id))


def _lines(matrix: Matrix) -> dict[str, list[Json]]:
    """Per host, a line for each entry that has been measured more than once."""
    repeated = [e for e in matrix.entries if is_dated(e.cell) and len(e.values) - e.values.count(None) > 1]
    most = max(8, min(400, POINTS_IN_ALL // max(1, len(repeated))))
    lines = defaultdict(list)
    for entry in repeated:
        kept = extremes(entry.values, most)
        times = [round(entry.attempts[i].run.started) for i in kept]
        values, usual = [rounded(entry.values[i], 4) for i in kept], rounded(entry.usual_value, 4)
        lines[entry.row.host].append({"entry": entry.id, "t": times, "y": values, "usual": usual})
    return lines
