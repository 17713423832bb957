"""What each table's speed-ups are measured against."""

import math
from dataclasses import dataclass

from ..analysis.targets import resolve
from ..errors import BadInput
from .matrix import Column, Entry, Matrix, Row, Table


@dataclass
class Baseline:
    name: str
    entries: dict[Column, Entry]

    def speedup(self, entry: Entry) -> float | None:
        base = self.entries.get(entry.column)
        if base is None or entry.result.value is None:
            return None
        return entry.column.speedup(entry.value, base.value)


@dataclass
class Choices:
    options: list[Baseline]
    chosen: Baseline | None


def resolve_target(matrix: Matrix, target: str | None) -> Baseline | None:
    if target is None:
        return None
    picked = {id(result) for result in resolve(target, [entry.result for entry in matrix.entries]).values()}
    good = [entry for entry in matrix.entries if id(entry.result) in picked and entry.cell.values]
    if not good:
        raise BadInput(f"The baseline {target} has no result in its latest attempts. Choose another one.")
    return Baseline(target, {entry.column: entry for entry in good})


def choices(table: Table, target: Baseline | None) -> Choices:
    """Every row with a result; chosen is the user's target, else the slowest of the fullest rows."""
    options = [
        option
        for row in sorted(table.rows, key=lambda row: row.id)
        if (option := _of_row(row, table)).entries
    ]
    if all(len(column.scored) < 2 for column in table.columns):
        return Choices([], None)
    wanted = {c: entry for c, entry in target.entries.items() if c in table.columns} if target else {}
    if not target or not wanted:
        return Choices(options, min(options, key=_merit))
    for option in options:
        if option.entries == wanted:
            return Choices(options, option)
    mixed = Baseline(target.name, wanted)  # its GPU for some workloads, its CPU for others
    return Choices([mixed, *options], mixed)


def _of_row(row: Row, table: Table) -> Baseline:
    entries = (row.entries.get(column) for column in table.columns)
    return Baseline(row.name, {e.column: e for e in entries if e and e.result.value is not None})


def _merit(option: Baseline) -> tuple[int, float]:
    contested = {column: entry for column, entry in option.entries.items() if len(column.scored) > 1}
    pace = sum(math.log(c.speedup(entry.value, c.scored[0].value) or 1) for c, entry in contested.items())
    return -len(contested), pace
