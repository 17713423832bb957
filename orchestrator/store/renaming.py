"""Giving a host's results another name. Each renaming is on record, so that the reverse one undoes it."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from ..errors import BadInput
from ..records import Cell, Machine, Run
from ..text import run_list, suggest
from . import Store, collected, host_names, origin

_TOPIC = "renamings"  # notes by number, oldest first

Follower = Callable[[Store, str, str], None]  # moves its own notes on a host, in our transaction


@dataclass
class Renaming:
    old: str
    new: str
    time: float
    runs: list[int]
    merged: bool  # the new name had results already
    notes: list[list[str | None]] = field(default_factory=list)  # topic, key, the value before and after
    imported: list[str | None] = field(default_factory=list)  # the machine ids of its imported results


class Renamed(NamedTuple):
    runs: list[Run]  # those that were changed
    others: list[Run]  # those that had the new name already; after an undoing, those that keep the old
    both: list[Run]  # those that have both names, and keep them
    undid: Renaming | None


def rename(store: Store, old: str, new: str, followers: Iterable[Follower]) -> Renamed:
    """Whole or not at all."""
    with ExitStack() as undo_moves:
        with store.writing_files(), store.transaction() as db:
            runs, found = {run.id: run for run in store.runs()}, host_names.runs_naming(db, old)
            if not any(old in hosts for hosts in found.values()):
                raise BadInput(_unknown(store, db, old))
            key, reversed_ = _reversed(store, old, new)
            undone = reversed_ if reversed_ and reversed_.merged else None
            chosen = [run for run in found if not undone or run in undone.runs]
            names = {run: host_names.with_nodes(db, run, old, new) for run in chosen}
            clashes = {run: pair for run in chosen if (pair := _clash(names[run], found[run]))}
            both = [runs[run] for run in clashes]
            telling = [run for run in both if not run.hidden and not _was_replaced(db, run, old, new)]
            _refuse_both(clashes, telling or (both if len(both) == len(chosen) else []))
            names = {run: own for run, own in names.items() if runs[run] not in both}
            _refuse_unfinished(store, old, [runs[run] for run in names if old in found[run]])
            others = [run for run, hosts in host_names.runs_naming(db, new).items() if new in hosts]
            record = Renaming(old, new, time.time(), list(names), bool(others), imported=_imported(db, old))
            for run, own in names.items():
                host_names.change(db, run, own)
                collected.rename_hosts(store, runs[run], own, undo_moves)
            if undone:
                _restore_notes(db, undone)
                store.set_note(_TOPIC, key, None)
                others = [run for run in found if run not in names and old in found[run]]
            else:
                pairs = dict.fromkeys(pair for own in names.values() for pair in own.items())
                record.notes = _follow(store, db, pairs, followers)
                if reversed_ and not others:  # all is as it was, so an earlier renaming can be undone next
                    store.set_note(_TOPIC, key, None)
                else:
                    _add(store, record)
        undo_moves.pop_all()
    changed = [runs[run] for run in names if old in found[run]]
    return Renamed(changed, [runs[run] for run in others], both, undone)


def history(store: Store) -> list[Renaming]:
    """Oldest first."""
    return list(_by_key(store).values())


def was_run_here(store: Store, name: str) -> bool:
    with store.reading() as db:
        here = {run.id for run in store.runs() if not run.source}
        return not here.isdisjoint(host_names.runs_naming(db, name))


def follow(store: Store, cells: Iterable[Cell]) -> None:
    """Gives the hosts of cells that are being imported the names which their earlier imports have now.

    A host keeps its name in a run that has the new one too.
    """
    by_run: dict[int, dict[int, Machine]] = defaultdict(dict)
    for cell in cells:
        by_run[id(cell.run)][id(cell.machine)] = cell.machine
    for each in history(store):
        for machines in by_run.values():
            if all(machine.name != each.new for machine in machines.values()):
                for machine in (machine for machine in machines.values() if machine.name == each.old):
                    if (machine.probe and machine.probe.machine_id) in each.imported:
                        machine.name = each.new


def _by_key(store: Store) -> dict[str, Renaming]:
    return store.notes(_TOPIC, lambda note: Renaming(**note), "That renaming can no longer be undone.")


def _add(store: Store, record: Renaming) -> None:
    number = max(map(int, filter(str.isdecimal, store.note_keys(_TOPIC))), default=0) + 1
    store.set_note(_TOPIC, str(number), asdict(record))


def _reversed(store: Store, old: str, new: str) -> tuple[str, Renaming | None]:
    """The renaming of `new` to `old`, with its note's key, if no results have left `old` since."""
    for key, each in reversed(_by_key(store).items()):
        if each.old == old:
            break
        if (each.old, each.new) == (new, old):
            return key, each
    return "", None


def _clash(names: dict[str, str], hosts: set[str]) -> tuple[str, str] | None:
    """An old name and its new one that are both among the hosts. A cluster's may be those of a node."""
    return next(
        ((old, new) for old, new in names.items() if old in hosts and new in hosts - names.keys()), None
    )


def _was_replaced(db: sqlite3.Connection, run: Run, old: str, new: str) -> bool:
    """Whether only the new name answered, as when the old one was left in the inventory for a while."""
    query = "SELECT name, probe NOT NULL FROM machines WHERE run = ? AND name IN (?, ?)"
    return dict(map(tuple, db.execute(query, (run.id, old, new)))) == {old: False, new: True}


def _unknown(store: Store, db: sqlite3.Connection, name: str) -> str:
    if earlier := [each for each in history(store) if each.old == name]:
        return f"No results are named {name} any more: they were renamed to {earlier[-1].new}."
    known = [name for (name,) in db.execute("SELECT DISTINCT name FROM machines ORDER BY name")]
    hint = suggest(name, known, "Hosts") if known else "It has no runs. Check --store."
    return f"The store {store.folder} has no host {name!r}. {hint}"


def _refuse_both(clashes: dict[int, tuple[str, str]], runs: list[Run]) -> None:
    if runs:
        old, new = clashes[runs[0].id]
        runs = [run for run in runs if clashes[run.id] == (old, new)]
        step = f" If they are one, first hide each such run, as in `orch store hide {runs[0].name}`."
        raise BadInput(
            f"{old} and {new} both took part in {run_list([run.name for run in runs])}, so they seem to be "
            f"two machines. Nothing was renamed.{'' if runs[0].hidden else step}"
        )


def _refuse_unfinished(store: Store, old: str, runs: list[Run]) -> None:
    """A job's folder on a host is found by the host's name."""
    if going := next((run for run in runs if not (run.finished or run.source)), None):
        step = f"First `orch attach {going.name}` or `orch cancel {going.name}`."
        if source := origin.keeper(store, going):
            step = f"{source.words}. Rename the host there, and back that up again."
        raise BadInput(
            f"Run {going.name} has not ended, and knows the host as {old}. Nothing was renamed. {step}"
        )


def _imported(db: sqlite3.Connection, name: str) -> list[str | None]:
    """None stands for a table's row, or a host that was never seen."""
    query = """
        SELECT DISTINCT CASE WHEN json_valid(probes.probe) THEN json_extract(probes.probe, '$.machine_id') END
        FROM machines JOIN runs ON runs.id = run LEFT JOIN probes ON probes.id = machines.probe
        WHERE name = ? AND source NOT NULL
    """
    return [identity for (identity,) in db.execute(query, (name,))]


def _follow(
    store: Store, db: sqlite3.Connection, pairs: Iterable[tuple[str, str]], followers: Iterable[Follower]
) -> list[list[str | None]]:
    """Returns the notes that the followers changed, since merged notes cannot be told apart again."""

    def notes() -> dict[tuple[str, str], str]:
        return {(topic, key): value for topic, key, value in db.execute("SELECT * FROM notes")}

    before = notes()
    for follower in followers:
        for old, new in pairs:
            follower(store, old, new)
    after = notes()
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return [[*key, before.get(key), after.get(key)] for key in changed]


def _restore_notes(db: sqlite3.Connection, renaming: Renaming) -> None:
    """A note that was written again since then holds a later word, and stays."""
    for topic, key, before, after in renaming.notes:
        now = db.execute("SELECT value FROM notes WHERE topic = ? AND key = ?", (topic, key)).fetchone()
        if (now and now[0]) == after:
            db.execute("DELETE FROM notes WHERE topic = ? AND key = ?", (topic, key))
            if before is not None:
                db.execute("INSERT INTO notes VALUES (?,?,?)", (topic, key, before))
