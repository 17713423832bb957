"""The order of runs, when clocks are wrong and results come from elsewhere."""

import json
import time

import pytest

from orchestrator import health
from orchestrator.analysis import attempts, targets
from orchestrator.analysis.results import Result
from orchestrator.exchange.export import as_text
from orchestrator.exchange.importer import import_file
from orchestrator.exchange.scores import Options
from orchestrator.inventory import load
from orchestrator.records import Run, Status
from orchestrator.redact import Secrets
from orchestrator.schedule import retention
from orchestrator.store import Store, schedules

from ..rig import made_cells
from ..rig.clock import shifted
from ..rig.nights import DAY, cell

FORWARD, BACK = 3650, -3650


def add(store, day, *cells, **fields):
    """A run dated that many days from now."""
    started = time.time() + day * DAY
    run = Run(0, f"{store.folder.name}-{len(store.runs())}", started, started + 60, **fields)
    cells = cells or [cell("a", 100)]
    for each in cells:
        each.run = run
    store.add_run(run, cells)


@pytest.mark.parametrize(
    ("days", "order"),
    [
        ([-9, FORWARD, -5, BACK, -1], [1, 2, 3, 4, 5]),
        ([-9, -1, [-5], [-20], [-0.5]], [4, 1, 3, 2, 5]),
        ([-9, BACK, BACK + 1, BACK + 2, [-20]], [5, 1, 2, 3, 4]),
        ([-9, FORWARD, -5, [-2]], [1, 2, 3, 4]),
        ([FORWARD, [-20]], [2, 1]),
        ([-9, [FORWARD], -1], [1, 2, 3]),
        ([[-9], BACK], [1, 2]),
    ],
)
def test_runs_made_here_follow_their_ids_and_imports_their_dates(tmp_path, days, order):
    """A day in a list stands for an import."""
    store = Store(tmp_path)
    for day in days:
        imported = isinstance(day, list)
        add(store, day[0] if imported else day, source="theirs.json" if imported else None)
    assert [run.id for run in store.runs()] == [each.run.id for each in store.cells()] == order


def test_exports_of_one_name_each_keep_their_order_and_fall_by_their_dates(tmp_path):
    ours, bob, alice = (Store(tmp_path / name) for name in ("ours", "bob", "alice"))
    for theirs, day in ((bob, -9), (bob, FORWARD), (bob, -5), (bob, BACK), (alice, -30), (alice, -1)):
        add(theirs, day)
        (tmp_path / "export.json").write_text(as_text(theirs, "json", None, Secrets()))
        import_file(ours, tmp_path / "export.json", Options())
    assert [run.uid for run in ours.runs()] == ["alice-0", "bob-0", "bob-1", "bob-2", "bob-3", "alice-1"]
    assert "corrected" not in json.loads(as_text(ours, "json", None, Secrets()))["runs"][0]


def test_many_imports_from_the_future_do_not_redate_a_run_made_here(tmp_path):
    store = Store(tmp_path)
    for day in range(3):
        add(store, FORWARD + day, source="theirs.json")
    add(store, -1)
    latest = store.runs()[-1]
    assert (latest.id, latest.time) == (4, latest.started)


def test_since_keeps_a_later_run_that_is_dated_earlier(tmp_path):
    store = Store(tmp_path)
    for day in (-9, -2, BACK):
        add(store, day)
    assert [each.run.id for each in store.cells(since=time.time() - 3 * DAY)] == [2, 3]


def test_retention_spares_a_new_run_that_is_dated_long_ago(tmp_path):
    store, logged = Store(tmp_path), cell("a", 100)
    logged.trials[0].log = "kept " * 100
    add(store, -1)
    add(store, BACK, logged)
    retention.thin(store, 30, 30, time.time())
    store.load_traces(cells := store.cells())
    assert cells[-1].trials[0].log == "kept " * 100


def test_the_table_that_was_imported_last_is_the_latest(orch):
    for clock, seconds in (("+10y", 5), ("+0", 6), ("-10y", 7)):
        (orch.dir / "times.csv").write_text(f"GPU,BERT (s)\nold,{seconds}\n")
        orch("import", "times.csv", **shifted(orch, clock))
        assert [row["value"] for row in orch.json("compare", "--baseline", "old", "--json")["rows"]] == [
            seconds
        ]


@pytest.mark.parametrize("figure", [{"values": [5]}, {"values": [], "status": Status.SKIPPED}])
def test_a_table_does_not_displace_what_was_measured(figure):
    measured, listed = made_cells.cell(), made_cells.cell(device=None, **figure)
    results = [Result(each) for each in attempts.latest([measured, listed])]
    assert targets.resolve("box", results)[measured.case].cell is measured


@pytest.mark.parametrize(
    ("days", "stale"),
    [
        ([-9, FORWARD], True),
        ([FORWARD, -9], True),
        ([-1.5, BACK], False),
        ([-3.5, FORWARD, FORWARD + 1, FORWARD + 2], False),
        ([-3.5, BACK, BACK + 1, BACK + 2], False),
    ],
)
def test_a_misdated_run_neither_hides_a_stale_schedule_nor_makes_one(orch, days, stale):
    orch.inventory('hosts: {a: {}}\nsuites: {nightly: {schedule: "0 3 * * *"}}')
    store = orch.store()
    for day in days:
        add(store, day, suite="nightly")
    found = health.findings(store, load(orch.dir / "inventory.yaml"))
    assert [finding.kind for finding in found] == (["stale"] if stale else [])


@pytest.mark.parametrize("reinstalled", [False, True])
def test_runs_that_were_misdated_long_ago_do_not_hide_a_stale_schedule(orch, monkeypatch, reinstalled):
    orch.inventory('hosts: {a: {}}\nsuites: {nightly: {schedule: "0 3 * * *"}}')
    store, now = orch.store(), time.time()
    for day in (*range(FORWARD, FORWARD + 10), -9):
        add(store, day, suite="nightly")
    if reinstalled:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now - 4 * DAY)
            schedules.write(store, "nightly", "0 3 * * *")
    else:
        with store.transaction() as db:
            db.execute("UPDATE runs SET finished = NULL WHERE id = 1")
    assert [finding.kind for finding in health.findings(store, load(orch.dir / "inventory.yaml"))] == [
        "stale"
    ]
