"""Reads the whole past of a fleet quickly: one short row per cell, and no trials, traces or whole probes."""

import gc
import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from operator import itemgetter

from ..agent import stats
from ..records import Case, Cell, Machine, Params, Run
from . import Store, damage
from .database import fetch_all
from .rows import HIDDEN_RUNS, read_machine, read_params, unknown_params
from .trends import ZERO, Card, Hardware, History, MetricSpec, Point, Series, Visit

_RESULTS_TO_FORGET = 3  # a further metric has ended once so many in a row lack it
_MEASURED_AGAIN = "measured-again"
_IS_HISTORY = "cells.status NOT IN ('pending', 'cancelled', 'busy')"
# The variants of `orch ab` are meant to differ, and may be broken on purpose.
_RUNS = f"""
    SELECT id FROM runs
    WHERE source IS NULL AND id NOT IN (SELECT run FROM experiments) AND id NOT IN ({HIDDEN_RUNS})
"""

_MACHINES = f"""
    SELECT machines.id, name, runs.id, started, label, quick,
        CASE WHEN instr(facts, '"rental":null') THEN 0  -- which spares parsing the counters of every run
            WHEN {damage.is_sound("facts")} THEN
            json_type(facts, '$.rental') IS 'object' AND json_type(facts, '$.rental.borrowed') IS NULL END,
        json_extract(probes.probe, '$.cpu.model', '$.cpu.threads', '$.memory.total_bytes'),
        (SELECT json_group_array(json_extract(value, '$.uuid', '$.name', '$.pcie.width', '$.parent_uuid'))
            FROM json_each(json_extract(probes.probe, '$.gpus')))
    FROM machines JOIN runs ON runs.id = machines.run
        LEFT JOIN probes ON probes.id = machines.probe AND {damage.is_sound("probes.probe")}
    WHERE runs.id IN ({_RUNS})
"""
_CELLS = f"""
    SELECT machine, id, device, workload, version, params, metric, unit, higher_is_better, status
    FROM cells WHERE {_IS_HISTORY} ORDER BY id
"""
_VALUES = "SELECT cell, value FROM trials WHERE status = 'ok' AND value IS NOT NULL ORDER BY cell"
_METRICS = "SELECT id, name, unit, higher_is_better FROM metrics WHERE higher_is_better IS NOT NULL"
_READINGS = f"SELECT cell, metric, value FROM readings WHERE ok AND metric IN (SELECT id FROM ({_METRICS}))"

_Values = dict[int, tuple[float, ...]]  # the good trials' values, by cell; lists would take more memory
_point = partial(tuple.__new__, Point)  # from a tuple of its fields, in half the time that Point() takes


class Cells:
    """Whole cells with their traces, by id. The rules ask only for the few that they explain."""

    def __init__(self, store: Store, expected: list[int], loaded: Iterable[Cell] = ()) -> None:
        self._store, self._cells = store, {cell.id: cell for cell in loaded}
        self._read([cell_id for cell_id in expected if cell_id not in self._cells])

    def __call__(self, cell_id: int) -> Cell:
        if cell_id not in self._cells:
            self._read([cell_id])
        return self._cells[cell_id]

    def ran_with_other_cards(self, cell: Cell) -> bool:
        """Whether other cards of its host did the same work at once, as under `--device together`."""
        cards = [each for each in self._store.cells(cell.run, [cell.host]) if each.case == cell.case]
        theirs = [trial.span for each in cards if each.id != cell.id for trial in each.trials if trial.span]
        ours = [trial.span for trial in cell.trials if trial.span]
        return any(a[0] < b[1] and b[0] < a[1] for a in ours for b in theirs)

    def last_attempt(self, host: str, workload: str) -> Cell | None:
        """Also one that is no history, such as a skipped one. It has no traces."""
        found = self._store.cells(hosts=[host], workloads=[workload])
        return max(found, key=lambda cell: (cell.run.recency, cell.id), default=None)

    def _read(self, ids: list[int]) -> None:
        found = self._store.cells(ids=ids)
        self._store.load_traces(found)
        self._cells.update((cell.id, cell) for cell in found)


def note_measured_again(store: Store, first: Run, second: Run) -> None:
    """In history, the second run's cells then replace the first's."""
    store.set_note(_MEASURED_AGAIN, str(second.id), first.id)


def measured_again(store: Store) -> dict[int, int]:
    """By the id of each second run, that of the first."""
    return {int(second): first for second, first in store.notes(_MEASURED_AGAIN, int).items()}


def first_looks(store: Store) -> dict[int, Run]:
    """By the id of each second run, the first."""
    runs = {run.id: run for run in store.runs()}
    return {second: runs[first] for second, first in measured_again(store).items() if first in runs}


def host_names(store: Store) -> list[str]:
    """The hosts that have a history."""
    query = (
        f"SELECT DISTINCT name FROM machines WHERE run IN ({_RUNS}) "
        f"AND EXISTS (SELECT 1 FROM cells WHERE machine = machines.id AND {_IS_HISTORY}) ORDER BY name"
    )
    with store.reading() as db:
        return [name for (name,) in db.execute(query)]


def cluster_nodes(store: Store) -> dict[str, str]:
    """For each node that `slurm.each_node` measured, the inventory's host that it came from."""
    entries = "CASE WHEN json_valid(plan) THEN json_extract(plan, '$.entries') END"
    query = f"SELECT key, value FROM runs, json_each({entries}) ORDER BY runs.id"
    with store.reading() as db:
        return dict(_rows(db, query))


def verifying_runs(store: Store) -> set[int]:
    """The ids of those that `orch verify` made."""
    query = (
        "SELECT id FROM runs WHERE CASE WHEN json_valid(plan) THEN json_type(plan, '$.verify') END = 'object'"
    )
    with store.reading() as db:
        return {run for (run,) in db.execute(query)}


def retried_runs(store: Store) -> dict[int, Run]:
    """By the id of each run that `--retry` started, the run that it repeats, if the store has that."""
    query = (
        "SELECT id, json_extract(plan, '$.retry_of') FROM runs "
        "WHERE CASE WHEN json_valid(plan) THEN json_type(plan, '$.retry_of') END = 'text'"
    )
    with store.reading() as db:
        runs, made_here = store.runs(), _rows(db, query).fetchall()
    by_name, by_uid = {run.name: run for run in runs}, {run.uid: run for run in runs}
    imported = {run.id: by_uid[run.retry_of_uid] for run in runs if run.retry_of_uid in by_uid}
    return imported | {retry: by_name[name] for retry, name in made_here if name in by_name}


def machine(store: Store, host: str, run: int) -> Machine:
    """The host as that run saw it, without the cost of a cell."""
    query = (
        "SELECT name, facts, probes.probe FROM machines "
        "LEFT JOIN probes ON probes.id = machines.probe WHERE run = ? AND name = ?"
    )
    with store.reading() as db:
        return read_machine(db.execute(query, (run, host)).fetchone(), [])


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For work on a whole history: nearly all of it stays in use, and searching it over and over is slow."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def read(store: Store) -> History:
    cells: dict[int, list[tuple]] = defaultdict(list)
    with store.reading() as db:
        replaces = measured_again(store)
        machines = sorted(_rows(db, _MACHINES), key=itemgetter(2))  # by run; ORDER BY is slower
        for machine, rows in groupby(fetch_all(db, _CELLS), key=itemgetter(0)):
            cells[machine].extend(rows)
        values: _Values = defaultdict(tuple)
        for cell, value in _rows(db, _VALUES):
            values[cell] += (value,)
        readings = _readings(db)

    spots: dict[tuple, _Spot] = {}
    # The same spots by their raw columns, which spares nearly every cell the parsing of its case.
    by_columns: dict[tuple, dict[tuple, _Spot]] = defaultdict(dict)
    history = History([], {}, {}, {}, defaultdict(set))
    for machine, host, run, time, label, quick, rented, facts, cards in machines:
        hardware = _hardware(facts, cards) if facts else None
        history.runs_of[host].add(run)
        if hardware:
            history.probed[host] = run
        visit, known = None, by_columns[host, label, quick, rented, hardware]
        for _, cell, device, workload, version, params, name, unit, higher, status in cells.pop(machine, ()):
            if status == "unreachable":
                history.unreached[host, label, device, workload, version, params, quick] = cell
                visit = Visit(cell, run, time, label, hardware, False, bool(rented), run in replaces)
                continue
            visit = visit or Visit(cell, run, time, label, hardware, True, bool(rented), run in replaces)
            if not (spot := known.get(columns := (device, workload, version, params))):
                case = Case.of(workload, version, _params(params, cell, run, host), bool(quick))
                key = (host, label, device, hardware.model(device) if hardware else None, case, bool(rented))
                spot = known[columns] = spots.setdefault(key, _Spot(Series(*key)))
            points = spot.latest.points
            if run in replaces and points and points[-1].run == replaces[run]:
                points.pop()
            own = values[cell] if status == "ok" else ()
            if own and spot.latest.metric != (name, unit, higher):
                points = spot.switch_to(MetricSpec(name, unit, bool(higher))).points
            points.append(_point((cell, run, time, status, _score(own, higher) if own else None, own)))
        if visit:
            history.visits.setdefault(host, []).append(visit)
    history.series = [spot.latest for spot in spots.values()]
    for series in history.series:
        series.further = list(_further(series, readings))
    return history


class _Spot:
    """The series of one host, label, device and case: a pinned version can outlast its score's meaning."""

    def __init__(self, first: Series) -> None:
        self.latest = first
        self._by_metric: dict[MetricSpec, Series] = {}

    def switch_to(self, metric: MetricSpec) -> Series:
        self.latest = self._by_metric.setdefault(metric, replace(self.latest, metric=metric, points=[]))
        return self.latest


def _readings(db: sqlite3.Connection) -> dict[MetricSpec, _Values]:
    """The values of each further metric that has a direction."""
    by_id: dict[int, _Values] = defaultdict(lambda: defaultdict(tuple))
    for cell, metric, value in _rows(db, _READINGS):
        by_id[metric][cell] += (value,)
    return {MetricSpec(name, unit, bool(up)): by_id[key] for key, name, unit, up in _rows(db, _METRICS)}


def _further(series: Series, readings: dict[MetricSpec, _Values]) -> Iterator[Series]:
    """A series for each further metric of the newest results. A cell has those that `Cell.measures` lists."""
    good = [point for point in series.points if point.values]
    recent = good[-_RESULTS_TO_FORGET:]
    newest = {each.name: each for point in recent for each, given in readings.items() if point.cell in given}
    for metric in newest.values():
        if series.metric and metric.name == series.metric.name:
            continue
        values, higher = readings[metric], bool(metric.higher_is_better)
        points = [
            _point((cell, run, time, status, _score(own, higher, ZERO), own))
            for cell, run, time, status, _, scores in good
            if len(own := values.get(cell, ())) == len(scores)
        ]
        # A negative value has no score. It ends a fault only where lower is better.
        if points and (higher or points[-1].score is not None):
            yield replace(series, metric=metric, is_further=True, points=points)


def _score(values: Sequence[float], higher_is_better: bool, of_zero: float | None = None) -> float | None:
    """A Point's score, from the trials' values. `of_zero` is for a 0 where lower is better."""
    if values.count(values[0]) == len(values):  # or the last bit would depend on the number of trials
        values = values[:1]
    try:
        score = sum(map(math.log, values)) / len(values)  # that of stats.mean, in a third of the time
    except ValueError:  # a value is not above zero
        if (value := stats.mean(values)) <= 0:
            return None if value else -ZERO if higher_is_better else of_zero
        score = math.log(value)
    return score if higher_is_better else -score


def _rows(db: sqlite3.Connection, query: str) -> sqlite3.Cursor:
    cursor = db.cursor()
    cursor.row_factory = None  # plain tuples are quicker
    return cursor.execute(query)


def _params(text: str, cell: int, run: int, host: str) -> Params:
    try:
        return read_params(text)
    except damage.ERRORS:
        damage.pass_over("params", run, host)
        return unknown_params(cell)


@lru_cache(maxsize=4096)
def _hardware(facts: str, cards: str) -> Hardware:
    cpu, threads, memory = json.loads(facts)
    return Hardware(cpu, threads, memory, tuple(Card(*card) for card in json.loads(cards)))
