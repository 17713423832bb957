"""A table's prices that no new run carries.

A price is stored with its row's figures, so hiding their run hides it too. One that comes without a new
figure, and a removal, go into the runs that are there.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from ..analysis.table_runs import is_table, newest_price, stamp_of
from ..records import Cell, Run
from ..store import Store
from ..text import dollars
from .scores import HOURLY, PURCHASE, Price, Row


def update(
    store: Store, rows: list[tuple[Row, list[Cell]]], new: list[Cell], earlier: list[Cell], remarks: list[str]
) -> list[str]:
    """Call it once the `new` cells are stored. Returns a line for each known machine's changed price."""
    said: dict[tuple[str, str], list[tuple[Price, Cell]]] = defaultdict(list)
    for row, (cell, *_) in rows:
        for kind, price in row.prices.items():
            said[cell.host, kind].append((price, cell))
    if not said:
        return []
    before, after = _by_host(earlier), _by_host(cell for cell in store.cells() if is_table(cell.run))
    carried, changes = {(cell.host, stamp_of(cell.run)) for cell in new}, []
    for (name, kind), own in said.items():
        if not (stored := after[name]):
            continue
        found = [(getattr(cell.machine, kind), cell.machine.notes) for cell in stored]
        _correct(stored, kind, own, carried)
        old, present = newest_price(before[name], kind), newest_price(stored, kind)
        if before[name] and present != old:
            was, now = _spelled(old, kind), _spelled(present, kind)
            changes.append(f"{name}: {now} replaces {was}" if old else f"{name}: {now}")
            for cell in stored:
                cell.machine.notes = _without_note(cell.machine.notes, own[-1][0].heading)
        if stamp_of(own[-1][1].run):
            _remark_if_outdated(stored, kind, own[-1][0], remarks)
        for cell, as_found in zip(stored, found, strict=True):
            if (getattr(cell.machine, kind), cell.machine.notes) != as_found:
                store.replace_machine(cell.run, cell.machine)
    return changes


def _spelled(usd: float | None, kind: str) -> str:
    return dollars(usd) + {PURCHASE: "", HOURLY: "/h"}[kind] if usd else "no price"


def _remark_if_outdated(stored: list[Cell], kind: str, given: Price, remarks: list[str]) -> None:
    """An undated price has the date of its import, so it beats a dated one that may well be newer."""
    holder = next((cell for cell in reversed(stored) if getattr(cell.machine, kind)), None)
    if given.usd and holder and not stamp_of(holder.run) and getattr(holder.machine, kind) != given.usd:
        remarks.append(
            f"{holder.host}: {_spelled(given.usd, kind)} is dated before the import of "
            f"{_spelled(getattr(holder.machine, kind), kind)} from {holder.run.source}, which stays its "
            "price. Correct it in that table, and import that again."
        )


def _by_host(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """One cell of each run, oldest first."""
    found = defaultdict(list)
    for cell in {(cell.host, cell.run.id): cell for cell in cells}.values():
        found[cell.host].append(cell)
    return found


def _correct(
    stored: list[Cell], kind: str, said: list[tuple[Price, Cell]], carried: set[tuple[str, str | None]]
) -> None:
    """Writes a machine's prices into its stored runs. `carried` are the hosts and dates of the new runs."""
    by_date = defaultdict(list)
    for cell in stored:
        by_date[stamp_of(cell.run)].append(cell)
    if not any(price.usd for price, _ in said):
        for cell in stored[: _up_to(stored, said[-1][1].run)]:
            setattr(cell.machine, kind, None)
    for price, row in said:
        stamp, holders = stamp_of(row.run), []
        if price.usd and (row.host, stamp) in carried:
            continue
        if stamp and stamp in by_date:
            holders = by_date[stamp][-1:] if price.usd else by_date[stamp]
        elif price.usd:
            holders = _stand_in(stored, kind, row.run)
        for cell in holders:
            setattr(cell.machine, kind, price.usd)


def _up_to(stored: list[Cell], run: Run) -> int:
    """How many are not later than a row of that run. An undated row is the latest."""
    return bisect_right(stored, run.started, key=lambda cell: cell.run.time) if stamp_of(run) else len(stored)


def _stand_in(stored: list[Cell], kind: str, run: Run) -> list[Cell]:
    """Where a price goes whose date has no run, if anywhere."""
    if not stamp_of(run):
        own = [cell for cell in stored if getattr(cell.machine, kind) or cell.run.source == run.source]
        return (own or stored)[-1:]
    if place := _up_to(stored, run):
        return [stored[place - 1]]
    return [] if stamp_of(stored[0].run) and getattr(stored[0].machine, kind) else stored[:1]


def _without_note(notes: str | None, heading: str) -> str | None:
    """An earlier import may have kept the price as a note."""
    return (
        "; ".join(note for note in (notes or "").split("; ") if not note.startswith(f"{heading}: ")) or None
    )
