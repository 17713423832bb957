"""Thinning saves space, says so, and changes no verdict."""

import json
import random
import time

import pytest

from orchestrator.analysis.results import Result
from orchestrator.schedule import retention

from ..rig.nights import DAY, Nights, cell

LOG = "a line of output\n" * 100


def traced(host, slowed=(), flag="hw_thermal_pct"):
    rng, seconds = random.Random(host), range(600)
    card = {
        "load_pct": [rng.randint(95, 100) for _ in seconds],
        "temperature_c": [rng.randint(60, 70) + 20 * (t in slowed) for t in seconds],
        "clock_mhz": [rng.randint(1850, 1900) - 600 * (t in slowed) for t in seconds],
        "power_w": [None if t == 300 and slowed else rng.uniform(250, 350) for t in seconds],
        flag: [100 * (t in slowed) for t in seconds],
    }
    made = cell(host, [100, 101, 99], samples={"t": list(seconds), "gpu0": card})
    for trial in made.trials:
        trial.span, trial.log = [20.5, 580.5], LOG
        trial.steps = [[t, rng.uniform(0.9, 1), 64] for t in range(21, 580)]
    return made


def read(store):
    cells = store.cells()
    store.load_traces(cells)
    return cells


def size(made):
    return len(json.dumps([(trial.samples.to_json(), trial.steps) for trial in made.trials]))


def test_old_traces_shrink_and_every_verdict_stands(orch):
    nights = Nights(orch.store(), days_ago=100)
    faults = [traced("hot", range(200, 400)), traced("blip", range(100, 104))]
    nights.add(traced("cool"), *faults, traced("capped", range(600), "power_cap_pct"))
    nights.add(traced("recent"), after=90 * DAY)
    before = read(nights.store)
    retention.thin(nights.store, None, None, time.time())
    assert read(nights.store) == before

    retention.thin(nights.store, 90, 30, time.time())
    after = read(nights.store)
    assert after[-1] == before[-1] and size(after[0]) < size(before[0]) / 20
    assert [Result(each).throttle.kind for each in after] == ["none", "thermal", "thermal", "power", "none"]
    for old, new in zip(map(Result, before[:-1]), map(Result, after), strict=False):
        assert (new.value, new.throttle.evidence) == (old.value, old.throttle.evidence)
        assert new.energy.joules == pytest.approx(old.energy.joules, rel=1e-5)
        added = [warning.kind for warning in new.warnings if warning not in old.warnings]
        assert added == (["thinned"] if size(new.cell) < size(old.cell) else [])
        assert "removed" in new.cell.trials[0].log

    retention.thin(nights.store, 90, 30, time.time())
    assert read(nights.store) == after
