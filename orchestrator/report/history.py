"""Change over time: each host's runs, before and after a label, and the fleet by day."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from ..analysis.compare import Comparison, compare
from ..analysis.results import Result
from ..records import FAILURES, Json, Status
from ..text import day
from .matrix import Entry, Matrix, is_dated
from .timeline import extremes
from .wording import rounded

POINTS_IN_ALL = 100_000
REFERENCE_RUNS = 5
DAYS_SHOWN = 90


@dataclass
class Change:
    before: Entry
    after: Entry
    comparison: Comparison


def changes(matrix: Matrix) -> list[Change]:
    """Each label of a device against the one that was first measured before it."""
    states = defaultdict(list)
    for column in matrix.columns:
        for entry in column.scored:
            states[entry.row.host, entry.row.device, column].append(entry)
    found = []
    for entries in states.values():
        entries.sort(key=lambda entry: (entry.attempts[0].run.recency, entry.attempts[0].id))
        found += [Change(a, b, compare(b.result, a.result)) for a, b in pairwise(entries)]
    return sorted(found, key=lambda change: (change.after.row.id, change.after.column.id))


class Past:
    """The value of every attempt behind the matrix, oldest first."""

    def __init__(self, matrix: Matrix) -> None:
        self.values = {
            entry: [Result(cell).value for cell in entry.attempts[:-1]] + [entry.result.value]
            for entry in matrix.entries
            if is_dated(entry.cell)
        }

    def usual(self, entry: Entry) -> float | None:
        """From its first runs, so that a lasting fault does not become the level to meet."""
        good = [value for value in self.values[entry] if value is not None]
        return statistics.median(good[:REFERENCE_RUNS]) if good else None

    def lines(self) -> dict[str, list[Json]]:
        """Per host, a line for each entry that has been measured more than once."""
        repeated = {e: values for e, values in self.values.items() if len(values) - values.count(None) > 1}
        most = max(8, min(400, POINTS_IN_ALL // max(1, len(repeated))))
        lines = defaultdict(list)
        for entry, values in repeated.items():
            kept = extremes(values, most)
            lines[entry.row.host].append(
                {
                    "entry": entry.id,
                    "t": [round(entry.attempts[i].run.time) for i in kept],
                    "y": [rounded(values[i], 4) for i in kept],
                    "usual": rounded(self.usual(entry), 4),
                }
            )
        return lines

    def heat_map(self, first: list[str]) -> Json | None:
        """Per host and day, its worst result in percent of its usual level, or why it has none."""
        worst: dict[str, dict[str, float]] = defaultdict(dict)
        trouble: dict[str, dict[str, str]] = defaultdict(dict)
        for entry, values in self.values.items():
            host, usual = entry.row.host, self.usual(entry)
            for cell, value in zip(entry.attempts, values, strict=True):
                when = day(cell.run.time)
                if cell.status in FAILURES or cell.status is Status.UNREACHABLE:
                    trouble[host][when] = cell.status.value
                elif value and usual and (speed := entry.column.speedup(value, usual)):
                    worst[host][when] = min(speed, worst[host].get(when, speed))
        hosts = list(dict.fromkeys(entry.row.host for entry in self.values))
        if not any(len({*worst[host], *trouble[host]}) > 1 for host in hosts):
            return None
        seen = sorted({when for host in hosts for when in (*worst[host], *trouble[host])})
        last = date.fromisoformat(seen[-1])
        span = min(DAYS_SHOWN, (last - date.fromisoformat(seen[0])).days + 1)
        days = [str(last - timedelta(days=back)) for back in reversed(range(span))]
        urgency = {host: i for i, host in enumerate(dict.fromkeys(first))}
        hosts.sort(key=lambda host: urgency.get(host, len(urgency)))
        return {
            "hosts": hosts,
            "days": days,
            "percent": [[round(worst[h][d] * 100) if d in worst[h] else None for d in days] for h in hosts],
            "trouble": [
                [y, x, trouble[h][d]]
                for y, h in enumerate(hosts)
                for x, d in enumerate(days)
                if d in trouble[h]
            ],
        }
