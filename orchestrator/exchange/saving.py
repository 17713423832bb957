"""Putting a table's figures into the store: none twice, in one unit a workload, and a run for each date."""

import hashlib
import itertools
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from ..agent import quantities
from ..analysis import table_runs
from ..errors import BadInput
from ..records import Case, Cell, Machine, Run, Status, Trial
from ..store import Store, order, renaming
from ..text import count
from . import figures, namesakes, repricing, unlike
from .dates import Date
from .scores import Imported, Options, Row, Score

_MOST_CHANGES = 20  # that are told one by one


class _Figure(NamedTuple):
    case: Case
    unit: str
    higher_is_better: bool
    values: tuple[float | str, ...]  # or why it has none, if the table says


def add_rows(store: Store, rows: list[Row], source: str, options: Options, remarks: list[str]) -> Imported:
    """A table's new figures, and its prices."""
    rows = sorted(rows, key=lambda row: row.date or ())
    runs = {date: _run(date, source) for date in dict.fromkeys(row.date for row in rows)}
    by_row = [_cells(row, runs[row.date]) for row in rows]
    cells = [cell for row in by_row for cell in row]
    with store.transaction() as db:
        earlier = [cell for cell in store.cells() if table_runs.is_table(cell.run)]
        renaming.follow(store, cells)
        _convert(cells, earlier, remarks)
        _name_rows(by_row, earlier, remarks)
        renaming.follow(store, cells)  # again, for NAME (2)
        shown = {(cell.host, cell.case): cell for cell in earlier}
        new = _new(cells, earlier)
        _refuse_mixed_units(new, shown)
        unlike.check_notes(cells, new, shown.values(), bool(options.workload or options.rank_with), remarks)
        unlike.check_parameters(new, shown.values(), remarks)
        _remark_on_changes(cells, new, shown, remarks)
        _remark_on_gaps(cells, new, remarks)
        by_run = defaultdict(list)
        for cell in new:
            by_run[id(cell.run)].append(cell)
        added, hidden = [], {run.uid: run.name for run in store.runs() if run.hidden}
        for own in by_run.values():
            run = own[0].run
            run.uid = table_runs.uid(_digest(own), _stamp(own[0]))
            if not _stamp(own[0]):
                # Dated by its import alone, it follows the earlier ones even if the clock went back.
                tables = (each for each in store.runs() if table_runs.is_table(each))
                order.keep(db, [*(each for each in tables if not table_runs.stamp_of(each)), run])
            if store.add_run(run, own):
                added += own
            elif name := hidden.get(run.uid):
                remarks.append(
                    f"It is in run {name}, which is hidden. `orch store unhide {name}` brings it back."
                )
        repriced = repricing.update(store, list(zip(rows, by_row, strict=True)), new, earlier, remarks)
        return Imported(added, remarks, repriced)


def _run(date: Date | None, source: str) -> Run:
    """Its uid is completed once its cells are known."""
    now = time.time()
    started = date.epoch if date else now
    if date and date.stamp == time.strftime("%Y%m%d"):
        started = min(started, now)
    uid = table_runs.uid("", date.stamp if date else None)
    return Run(id=0, uid=uid, started=started, finished=started, source=source)


def _digest(cells: list[Cell]) -> str:
    """Of the content, so that two stores that took one table merge without doubles, in any release."""
    plain = ((cell.host, (tuple(cell.case), *_figure(cell)[1:])) for cell in cells)
    return hashlib.sha256(repr(sorted(map(repr, plain))).encode()).hexdigest()[:24]


def _stamp(cell: Cell) -> str | None:
    return table_runs.stamp_of(cell.run)


def _cells(row: Row, run: Run) -> list[Cell]:
    machine = Machine(row.name, notes=row.notes)
    for kind, price in row.prices.items():
        setattr(machine, kind, price.usd)
    return [_cell(score, run, machine) for score in row.scores]


def _cell(score: Score, run: Run, machine: Machine) -> Cell:
    return Cell(
        run=run,
        machine=machine,
        device=None,
        workload=score.workload,
        version=score.version,
        params=score.params,
        metric=score.metric,
        unit=score.unit,
        higher_is_better=score.higher_is_better,
        status=Status.OK if score.values else Status.SKIPPED,
        reason=None if score.values else score.reason or table_runs.NOT_RUN,
        warnings=score.warnings,
        trials=[Trial(n, Status.OK, value, details=score.details) for n, value in enumerate(score.values, 1)],
    )


def _figure(cell: Cell) -> _Figure:
    said = (cell.reason,) if cell.reason and cell.reason != table_runs.NOT_RUN else ()
    return _Figure(cell.case, cell.unit, cell.higher_is_better, tuple(cell.values) or said)


def _convert(cells: list[Cell], earlier: list[Cell], remarks: list[str]) -> None:
    """Into the unit that a workload has in the store, unless all of its figures are being replaced."""
    replaced = {(cell.host, cell.case, _stamp(cell)) for cell in cells}
    last = {(cell.host, cell.case, _stamp(cell)): cell for cell in sorted(earlier, key=lambda c: c.run.id)}
    staying = {old.case: old for key, old in last.items() if old.values and key not in replaced}
    for cell in cells:
        old = staying.get(cell.case)
        if not old or old.unit == cell.unit or not figures.factor(cell.unit, old.unit):
            continue
        try:
            for trial in cell.trials:
                trial.value = quantities.convert(trial.value or 0, cell.unit, old.unit)
        except quantities.Unreadable as error:
            raise BadInput(
                f"{cell.host}, {cell.workload} is out of range in {old.unit}. Correct it."
            ) from error
        remarks.append(
            f"'{cell.workload}' was converted from {cell.unit} to {old.unit}, as in {old.run.source}."
        )
        cell.unit = old.unit


def _name_rows(rows: list[list[Cell]], earlier: list[Cell], remarks: list[str]) -> None:
    """Rows with one name and date become NAME, NAME (2)..."""
    last: dict[str | None, dict[str, dict[Case, _Figure]]] = defaultdict(lambda: defaultdict(dict))
    for cell in earlier:
        if cell.values:
            last[_stamp(cell)][cell.host][cell.case] = _figure(cell)
    groups: dict[tuple[str, str | None], list[list[Cell]]] = defaultdict(list)
    for row in rows:
        groups[row[0].host, _stamp(row[0])].append(row)
    taken = {name for name, _ in groups}
    for (name, stamp), group in groups.items():
        if len(group) == 1:
            continue
        names = list(itertools.islice(namesakes.numbered(name, taken), len(group)))
        listed = ", ".join(names if len(names) < 6 else [*names[:2], "...", names[-1]])
        remarks.append(f"{len(group)} rows are called '{name}', and stay apart as: {listed}.")
        remarks.append("If such rows are tests of one machine, name what tells them apart with --by COLUMN.")
        stored = {each: frozenset(last[stamp][each].values()) for each in names}
        own = [frozenset(_figure(cell) for cell in row if cell.values) for row in group]
        for row, chosen in zip(group, namesakes.assign(own, names, stored), strict=True):
            row[0].machine.name = chosen


def _new(cells: list[Cell], earlier: list[Cell]) -> list[Cell]:
    """The cells that say something new. An empty one never hides a figure. Both lists are oldest first."""
    seen = {(cell.host, _figure(cell), _stamp(cell)) for cell in earlier}
    known = {(cell.host, cell.case) for cell in earlier}
    filled = {(cell.host, cell.case) for cell in cells if _figure(cell).values}
    # A figure that came without its date, or with it as a note, is not a second measurement.
    times = Counter((cell.host, cell.case) for cell in cells)
    new = []
    for cell in cells:
        spot, figure = (cell.host, cell.case), _figure(cell)
        if (cell.host, figure, _stamp(cell)) in seen or (
            times[spot] == 1 and (cell.host, figure, None) in seen
        ):
            continue
        if figure.values or not (spot in known or spot in filled):
            new.append(cell)
            known.add(spot)
    return new


def _remark_on_gaps(cells: list[Cell], new: list[Cell], remarks: list[str]) -> None:
    gaps = [sum(bool(_stamp(cell)) and not _figure(cell).values for cell in each) for each in (cells, new)]
    if new and (dropped := gaps[0] - gaps[1]):
        remarks.append(f"Left out {count(dropped, 'empty cell')}, where another row speaks of the same test.")


def _refuse_mixed_units(added: list[Cell], shown: dict[tuple[str, Case], Cell]) -> None:
    """Replacing every figure of a workload is fine: that is how a wrong --unit is put right."""
    newest = {cell.case: cell for cell in added if cell.values}
    replaced = {(cell.host, cell.case) for cell in added}
    for key, old in shown.items():
        new = newest.get(old.case)
        if new and old.values and key not in replaced and _scale(old) != _scale(new):
            raise BadInput(
                f"'{old.workload}' is in {_scale(new)}, but {old.run.source} gave it in {_scale(old)}, so "
                "they cannot be ranked together. Use that unit, or rename it: --workload NAME --value COLUMN."
            )


def _scale(cell: Cell) -> str:
    return f"{cell.unit} ({'higher' if cell.higher_is_better else 'lower'} is better)"


def _remark_on_changes(
    cells: list[Cell], added: list[Cell], shown: dict[tuple[str, Case], Cell], remarks: list[str]
) -> None:
    new, changes = set(map(id, added)), []
    for cell in {(cell.host, cell.case): cell for cell in cells if _figure(cell).values}.values():
        old = shown.get((cell.host, cell.case))
        if not old or not old.values or _figure(old) == _figure(cell):
            continue
        if _stamp(cell) and _stamp(old) and _stamp(cell) != _stamp(old):
            continue  # a history
        figure = f"{cell.values[0]:g} {cell.unit}" if cell.values else f"'{cell.reason}'"
        what, other = (
            f"{cell.host}, {cell.workload}: {figure}",
            f"{old.values[0]:g} {old.unit} from {old.run.source}",
        )
        if id(cell) not in new:
            changes.append(f"{what} was imported before; the later {other} stays the latest.")
        elif _stamp(cell) and not _stamp(old) and cell.run.started < old.run.time:
            changes.append(
                f"{what} is dated before the import of {other}, which stays the latest. "
                f"`orch store hide {old.run.name}` sets that import aside."
            )
        else:
            changes.append(f"{what} replaces {other}. If they are two machines, give them two names.")
    remarks += changes[:_MOST_CHANGES]
    if more := len(changes[_MOST_CHANGES:]):
        remarks.append(f"The same goes for {count(more, 'other figure')}.")
