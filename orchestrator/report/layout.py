"""Finds each cell's place in the matrix, and names the rows and columns."""

from collections import defaultdict

from ..analysis.targets import Case
from ..records import Cell, Status
from .matrix import Column, Entry, Matrix, Place, Row, Table, natural


def build(cells: list[Cell]) -> Matrix:
    attempts = _attempts(cells)
    places = sorted(
        {place for place, _ in attempts}, key=lambda place: [(natural(p), p or "") for p in place]
    )
    rows = {place: Row(i, *place) for i, place in enumerate(places)}
    columns: dict[Case, Column] = {}
    entries: list[Entry] = []
    for (place, case), tried in sorted(attempts.items(), key=lambda item: rows[item[0][0]].id):
        cell = tried[-1]
        column = columns.setdefault(case, Column(0, case, cell.metric, cell.unit, cell.higher_is_better))
        entry = Entry(len(entries), rows[place], column, tried)
        rows[place].entries[column] = entry
        column.entries.append(entry)
        entries.append(entry)
    ordered = _order_and_name(list(columns.values()), cells)
    _name_rows(list(rows.values()), cells)
    return Matrix(list(rows.values()), ordered, entries, _tables(ordered))


def _attempts(cells: list[Cell]) -> dict[tuple[Place, Case], list[Cell]]:
    """Every attempt at each spot. Not reaching a host is an attempt on each device it was measured on."""
    by_case: dict[tuple[str, str | None, Case], dict[str | None, list[Cell]]] = defaultdict(dict)
    for cell in cells:
        by_device = by_case[cell.host, cell.label, cell.case]
        if _never_seen(cell) and by_device:
            for tried in by_device.values():
                tried.append(cell)
            continue
        if cell.device and None in by_device and all(map(_never_seen, by_device[None])):
            by_device[cell.device] = by_device.pop(None)
        by_device.setdefault(cell.device, []).append(cell)
    known = defaultdict(set)
    for (host, label, _), by_device in by_case.items():
        known[host, label].update(filter(None, by_device))
    attempts = {}
    for (host, label, case), by_device in by_case.items():
        for device, tried in by_device.items():
            if _never_seen(tried[-1]) and not device and len(known[host, label]) == 1:
                (device,) = known[host, label]  # the host's only row, rather than a second one
            attempts[(host, label, device), case] = tried
    return _without_replaced_versions(attempts)


def _never_seen(cell: Cell) -> bool:
    return cell.device is None and not cell.trials and cell.status is not Status.SKIPPED


def _without_replaced_versions(
    attempts: dict[tuple[Place, Case], list[Cell]],
) -> dict[tuple[Place, Case], list[Cell]]:
    """An old version of a workload keeps its column only while some row has tried no newer one."""
    newest: dict[tuple[object, ...], Case] = {}
    for (place, case), tried in sorted(attempts.items(), key=lambda item: item[1][-1].run.started):
        newest[place, case[0], case[2:], tried[-1].run.source] = case
    current = set(newest.values())
    return {spot: tried for spot, tried in attempts.items() if spot[1] in current}


def _order_and_name(columns: list[Column], cells: list[Cell]) -> list[Column]:
    first_seen = {workload: i for i, workload in enumerate(dict.fromkeys(cell.workload for cell in cells))}
    columns.sort(key=lambda c: (c.quick, first_seen[c.workload], [natural(v) for _, v in c.case[2]]))
    siblings = defaultdict(list)
    for column in columns:
        siblings[column.workload, column.quick].append(column)
    for i, column in enumerate(columns):
        column.id = i
        others = siblings[column.workload, column.quick]
        same_version = [other.params for other in others if other.case[1] == column.case[1]]
        words = [f"{k}={v}" for k, v in column.case[2] if any(params.get(k) != v for params in same_version)]
        if len(same_version) < len(others):
            words.append(f"version {column.case[1][:8]}")
        column.variant = " ".join(words)
    return columns


def _name_rows(rows: list[Row], cells: list[Cell]) -> None:
    last_status = {cell.host: cell.status for cell in cells}
    devices = defaultdict(set)
    for row in rows:
        devices[row.host, row.label].add(row.device)
    for row in rows:
        device = f":{row.device}" if row.device and len(devices[row.host, row.label]) > 1 else ""
        row.name = row.host + device + (f" ({row.label})" if row.label else "")
        row.down = last_status[row.host] is Status.UNREACHABLE


def _tables(columns: list[Column]) -> list[Table]:
    """Columns share a table if a row links them, so that unrelated results leave no field of blanks."""
    groups: list[tuple[set[Row], list[Column]]] = []
    for column in columns:
        rows, joined = {entry.row for entry in column.entries}, [column]
        for group in [g for g in groups if g[1][0].quick == column.quick and g[0] & rows]:
            groups.remove(group)
            rows |= group[0]
            joined += group[1]
        groups.append((rows, joined))
    tables = [
        Table(sorted(rows, key=lambda row: row.id), sorted(joined, key=lambda column: column.id))
        for rows, joined in groups
    ]
    return sorted(
        tables, key=lambda table: (all(row.newest.run.source for row in table.rows), table.columns[0].id)
    )
