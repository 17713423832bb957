"""Every place in which one run names a host, and how each takes another name."""

import json
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..records import Json
from . import commands, damage, rows

Names = Mapping[str, str]  # the new name for each old one

_CELLS = "SELECT cells.id FROM cells JOIN machines ON machines.id = machine WHERE run = ?"
_OF_TEAMS = "instr(details, '\"node_names\"')"  # a trial that spanned several machines
# Table, column, the rows of a run that may name a group's members, and the keys of such a row.
_MEMBERS = (
    ("traces", "samples", f"(cell, number) IN (SELECT cell, number FROM trials WHERE cell IN ({_CELLS}) "
        f"AND {_OF_TEAMS})", "cell, number"),
    ("trials", "details", f"cell IN ({_CELLS}) AND {_OF_TEAMS}", "cell, number"),
    ("machines", "facts", "run = ? AND instr(facts, '\"nodes\":{\"')", "run, name"),
)  # fmt: skip
_SET_NOTES = """
    UPDATE machines SET facts = json_set(facts, '$.notes', ?) WHERE run = ? AND name = ?
    AND CASE WHEN json_valid(facts) THEN json_extract(facts, '$.notes') END = ?
"""


def runs_naming(db: sqlite3.Connection, name: str) -> dict[int, set[str]]:
    """By id, each run that has the name anywhere, with the names of all that took part in it."""
    query = f"""
        SELECT run FROM machines WHERE name = :name
        UNION SELECT id FROM runs WHERE instr(plan, :plain) OR instr(plan, :escaped)
        UNION SELECT run FROM runs JOIN machines ON run = runs.id JOIN cells ON machine = machines.id
            JOIN trials ON cell = cells.id WHERE source NOT NULL AND {_OF_TEAMS} AND instr(details, :escaped)
    """
    spellings = {"name": name, "plain": json.dumps(name, ensure_ascii=False), "escaped": json.dumps(name)}
    found = {}
    for (run,) in db.execute(query, spellings).fetchall():
        hosts = taking_part(db, run)
        if name in hosts or name == (_plan(db, run).get("verify") or {}).get("like"):
            found[run] = hosts
    return found


def taking_part(db: sqlite3.Connection, run: int) -> set[str]:
    """Its hosts and groups, the members of those groups, and the clusters of its nodes."""
    names = {name for (name,) in db.execute("SELECT name FROM machines WHERE run = ?", (run,))}
    with suppress(*damage.ERRORS):
        if plan := _plan(db, run):
            return names | {*plan["hosts"], *plan.get("entries", {}).values()}
    query = f"SELECT details FROM trials WHERE cell IN ({_CELLS}) AND {_OF_TEAMS}"
    for (details,) in db.execute(query, (run,)):
        with suppress(*damage.ERRORS):
            names.update(damage.load(details)["node_names"])
    return names


def with_nodes(db: sqlite3.Connection, run: int, old: str, new: str) -> dict[str, str]:
    """A cluster's nodes are named HOST-NODE, and so follow its name."""
    entries = _plan(db, run).get("entries") or {}
    nodes = (node for node, entry in entries.items() if entry == old and node.startswith(f"{old}-"))
    return {old: new} | {node: new + node.removeprefix(old) for node in nodes}


def change(db: sqlite3.Connection, run: int, names: Names) -> None:
    """Messages and logs keep their words, and a damaged field stays as it is."""
    query = "UPDATE machines SET name = ? WHERE run = ? AND name = ?"
    # In two steps, as one node's new name may be another's old one.
    db.executemany(query, [(f"\n{new}", run, old) for old, new in names.items()])
    db.executemany(query, [(new, run, f"\n{new}") for new in names.values()])
    commands.rewrite(db, run, lambda command: commands.with_host(command, names))
    with suppress(*damage.ERRORS):
        if plan := _plan(db, run):
            for group, members in plan.get("groups", {}).items():  # whose notes list its members
                listed = ", ".join(names.get(member, member) for member in members)
                db.execute(_SET_NOTES, (listed, run, group, ", ".join(members)))
            _in_plan(plan, names)
            db.execute("UPDATE runs SET plan = ? WHERE id = ?", (rows.dump(plan), run))
    for table, column, condition, keys in _MEMBERS:
        found = db.execute(f"SELECT {column}, {keys} FROM {table} WHERE {condition}", (run,)).fetchall()
        for text, *key in found:
            with suppress(*damage.ERRORS):
                if (changed := _in_members(stored := damage.load(text, dict), names)) != stored:
                    query = f"UPDATE {table} SET {column} = ? WHERE ({keys}) = (?, ?)"
                    db.execute(query, (rows.dump(changed), *key))


def _plan(db: sqlite3.Connection, run: int) -> Json:
    """Empty for an import, and if it is damaged."""
    with suppress(*damage.ERRORS):
        return damage.load(db.execute("SELECT plan FROM runs WHERE id = ?", (run,)).fetchone()[0], dict)
    return {}


def _in_plan(plan: Json, names: Names) -> None:
    """A host's address stays, as that is where the run found it."""
    for key in plan.keys() & {"hosts", "groups", "entries", "unavailable", "targets"}:
        plan[key] = _keys(plan[key], names)
    for name, host in plan["hosts"].items():
        host["name"] = name
    for members in plan.get("groups", {}).values():
        members[:] = [names.get(member, member) for member in members]
    for node, entry in plan.get("entries", {}).items():
        plan["entries"][node] = names.get(entry, entry)
    if (verify := plan.get("verify")) and verify.get("like") in names:
        verify["like"] = names[verify["like"]]


def _in_members(stored: Json, names: Names) -> Json:
    """A trial's details or samples, or a host's facts, with the new names of a group's members."""
    found = dict(stored)
    if "node_names" in found:
        found["node_names"] = [names.get(name, name) for name in found["node_names"]]
    if found.get("slowest_node") in names:
        found["slowest_node"] = names[found["slowest_node"]]
    if isinstance(found.get("counters"), dict):
        found["counters"] = _in_members(found["counters"], names)
    for key in found.keys() & {"nodes", "node_step_seconds"}:
        found[key] = _keys(found[key], names)
    for key in found.keys() & {"pairs", "links"}:  # of `network`
        if isinstance(found[key], list):
            found[key] = [_ends(each, names) if isinstance(each, dict) else each for each in found[key]]
    return found


def _ends(link: Json, names: Names) -> Json:
    ends = {key: link.get(key) for key in ("from", "to", "host")}
    return link | {key: names.get(name, name) for key, name in ends.items() if isinstance(name, str)}


def _keys(table: Any, names: Names) -> Any:
    return {names.get(key, key): value for key, value in table.items()} if isinstance(table, dict) else table
