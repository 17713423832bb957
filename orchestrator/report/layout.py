"""Finds each cell's place in the matrix, and names the rows and columns."""

from collections import defaultdict
from dataclasses import replace
from operator import attrgetter

from ..analysis import directions
from ..analysis.attempts import by_version
from ..analysis.outdated import Outdated
from ..analysis.past import Past
from ..inventory import Workload, catalog
from ..records import Case, Cell, Status, format_value, model_of
from ..text import short_version
from .matrix import DAY, Column, Matrix, MatrixEntry, Place, Row, Table, has_history, is_dated
from .wording import meaning, natural


def build(cells: list[Cell], past: Past | None = None) -> Matrix:
    past = past or Past(cells)
    cells = [_voided(cell) if past.directions.is_old(cell) and cell.values else cell for cell in cells]
    attempts = _attempts(cells)
    places = sorted(
        {place for place, _ in attempts}, key=lambda place: [(natural(p), p or "") for p in place]
    )
    rows = {place: Row(i, *place) for i, place in enumerate(places)}
    columns: dict[tuple[Case, str, str, bool], Column] = {}
    scored = {case: tried[-1] for (_, case), tried in attempts.items() if tried[-1].values}
    entries: list[MatrixEntry] = []
    for (place, case), tried in sorted(attempts.items(), key=lambda item: rows[item[0][0]].id):
        # Only a result tells the unit: a workload that declares none may turn out to give a score.
        cell = next((cell for cell in reversed(tried) if cell.values), scored.get(case, tried[-1]))
        measure = _measure(cell)
        column = columns.setdefault((case, *measure), Column(0, case, *measure))
        alike = [attempt for attempt in tried if _measure(attempt) == measure or not attempt.values]
        entry = MatrixEntry(len(entries), rows[place], column, alike, past)
        rows[place].entries[column] = entry
        column.entries.append(entry)
        entries.append(entry)
    ordered = _order_and_name(list(columns.values()), cells)
    _name_rows(list(rows.values()), cells)
    outdated = Outdated(cells)
    for entry in entries:
        entry.outdated = outdated.warnings(entry.cell)
    return Matrix(list(rows.values()), ordered, entries, _tables(ordered), outdated)


def _voided(cell: Cell) -> Cell:
    """Its value would be ranked, coloured and drawn the wrong way round."""
    return replace(cell, status=Status.INVALID, reason=directions.WARNING.message)


def _measure(cell: Cell) -> tuple[str, str, bool]:
    """What a score means. That can change within a version, if the user has pinned it."""
    return cell.metric, cell.unit, cell.higher_is_better


def _attempts(cells: list[Cell]) -> dict[tuple[Place, Case], list[Cell]]:
    """Every attempt at each place and case."""
    spots = by_version(cells)
    known: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for spot in spots:
        known[spot.host, spot.label].update(filter(None, [spot.device]))
    attempts = {}
    for (host, label, device, case), tried in spots.items():
        if tried[-1].never_saw_host and not device and len(known[host, label]) == 1:
            (device,) = known[host, label]  # the host's only row, rather than a second one
        attempts[(host, label, device), case] = tried
    return _without_absent_cards(attempts)


def _without_absent_cards(
    attempts: dict[tuple[Place, Case], list[Cell]],
) -> dict[tuple[Place, Case], list[Cell]]:
    """A GPU workload that a host skipped for having no card goes in its CPU's row, not in a card's."""
    real = {
        place
        for (place, _), tried in attempts.items()
        if any(cell.trials or model_of(cell.machine, cell.device) for cell in tried)
    }
    moved = {}
    for (place, case), tried in attempts.items():
        cpu = (*place[:2], "cpu")
        absent = place not in real and any(cell.status is Status.SKIPPED for cell in tried)
        spot = (cpu, case)
        free = cpu in real and spot not in attempts and spot not in moved
        moved[spot if absent and free else (place, case)] = tried
    return moved


def _order_and_name(columns: list[Column], cells: list[Cell]) -> list[Column]:
    first_seen = {workload: i for i, workload in enumerate(dict.fromkeys(cell.workload for cell in cells))}
    for_order = {c: [(value != "fp32", natural(value)) for _, value in c.case.params] for c in columns}
    columns.sort(key=lambda c: (c.quick, first_seen[c.workload], for_order[c]))
    built_in, by_case = catalog(), defaultdict(list)
    unsaid: dict[tuple[str, bool], dict[str, set[tuple[str, str]]]] = defaultdict(dict)
    for column in columns:
        by_case[column.case].append(column)
        # For each version of a workload, the default parameters that all its columns have.
        versions, version = unsaid[column.workload, column.quick], column.case.version
        if version not in versions:
            versions[version] = set(_defaults(built_in.get(column.workload), column.quick).items())
        versions[version].intersection_update(column.case.params)
    for i, column in enumerate(columns):
        column.id = i
        versions, version = unsaid[column.workload, column.quick], column.case.version
        words = ["=".join(param) for param in column.case.params if param not in versions[version]]
        if len(versions) > 1:
            words.append(f"version {short_version(version)}")
        rivals = [other for other in by_case[column.case] if other is not column]
        column.variant = " ".join(words + _distinctions(column, rivals))
    return columns


def _distinctions(column: Column, rivals: list[Column]) -> list[str]:
    """Words that tell a column from those of the same case, whose scores mean something else."""
    same_unit = [other for other in rivals if other.unit == column.unit]
    words = []
    if any(other.metric != column.metric for other in same_unit):
        words.append(f"by {column.metric}")
    if len(same_unit) < len(rivals):
        words.append(f"in {column.unit or column.metric}")
    if any(other.metric == column.metric for other in same_unit):
        words.append(f"({meaning('', column.higher_is_better)})")
    return words


def _defaults(workload: Workload | None, quick: bool) -> dict[str, str]:
    """A built-in workload's default parameters, which a column's title leaves out."""
    if workload is None:
        return {}
    single = {name: values[0] for name, values in workload.params.items() if len(values) == 1}
    return {name: format_value(value) for name, value in (single | (workload.quick if quick else {})).items()}


def _name_rows(rows: list[Row], cells: list[Cell]) -> None:
    last_status = {cell.host: cell.status for cell in cells}
    devices = defaultdict(set)
    for row in rows:
        devices[row.host, row.label].add(row.device)
    # A table's rows are held against each other, and not against what was measured here.
    by_age = sorted((row.newest for row in rows if has_history(row.newest)), key=lambda cell: cell.run.time)
    newest = {is_dated(cell): cell.run.time for cell in by_age}
    for row in rows:
        row.is_older = has_history(row.newest) and newest[is_dated(row.newest)] - row.newest.run.time > DAY
        device = f":{row.device}" if row.device and len(devices[row.host, row.label]) > 1 else ""
        row.name = row.host + device + (f" ({row.label})" if row.label else "")
        row.down = last_status[row.host] is Status.UNREACHABLE


def _tables(columns: list[Column]) -> list[Table]:
    """Columns share a table if a host links them, so that unrelated results leave no field of blanks."""
    groups: list[tuple[set[tuple[str, bool, bool]], list[Column]]] = []
    for column in columns:
        hosts = {(entry.row.host, column.quick, is_dated(entry.cell)) for entry in column.entries}
        linked = [group for group in groups if group[0] & hosts]
        groups = [group for group in groups if not group[0] & hosts]
        groups.append((hosts.union(*(g[0] for g in linked)), [column, *(c for g in linked for c in g[1])]))
    tables = []
    for _, joined in groups:
        rows = {entry.row for column in joined for entry in column.entries}
        joined.sort(key=attrgetter("id"))
        fullest = max(joined, key=lambda column: len(column.scored))
        if not all(row.is_imported for row in rows):  # a hand-kept table keeps its order
            joined.sort(key=lambda column: column.workload != fullest.workload)  # a phone shows the first
        best_first = [entry.row for entry in fullest.scored] + sorted(rows, key=attrgetter("id"))
        tables.append(Table(list(dict.fromkeys(best_first)), joined, fullest))
    return sorted(tables, key=lambda t: (all(row.is_imported for row in t.rows), t.columns[0].id))
