"""A dated table's figures that stand beside newer ones of their machine, whose later rows lack that test."""

from ..agent.protocol.notice import Notice
from ..records import Cell
from .table_runs import day_of, is_table, stamp_of

KIND = "old-figure"
_MUCH_OLDER = 7 * 86400


class OldFigures:
    """Takes cells oldest first."""

    def __init__(self, cells: list[Cell]) -> None:
        self._newest = {(cell.host, cell.label): cell for cell in cells if stamp_of(cell.run)}
        self._last = {(cell.host, cell.label, cell.case): cell.id for cell in cells if is_table(cell.run)}

    def warnings(self, cell: Cell) -> list[Notice]:
        newest = self._newest.get((cell.host, cell.label))
        if not (newest and cell.values and stamp_of(cell.run)):
            return []
        if self._last.get((cell.host, cell.label, cell.case)) != cell.id:  # as in the report of an old run
            return []
        then, now = day_of(cell.run), day_of(newest.run)
        is_much_older = newest.run.time - cell.run.time > _MUCH_OLDER
        notes = {cell.machine.notes, newest.machine.notes} - {None}
        if then >= now or not (is_much_older or len(notes) > 1):
            return []
        return [Notice(KIND, f"Measured on {then}. The machine's latest row, of {now}, has no such figure.")]


def changed_notes(cell: Cell, newer: Cell) -> list[str]:
    """A table's notes on a figure, such as `Driver: 555`, for which a newer row has another value."""
    if not is_table(cell.run):
        return []
    own, later = ((each.machine.notes or "").split("; ") for each in (cell, newer))
    headings = {note.partition(": ")[0] for note in later if ": " in note}
    return [note for note in own if note not in later and note.partition(": ")[0] in headings]
