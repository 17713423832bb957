"""Accepting one host never changes another's finding."""

import math
import random

import pytest

from orchestrator import health
from orchestrator.records import Status
from orchestrator.store import Store

from ..rig.nights import Nights, cell, probe


def test_accepting_two_hosts_leaves_the_regression_of_a_third(orch):
    nights, rng = Nights(orch.store()), random.Random(1)
    for night in range(4):
        slow = dict.fromkeys(("n1", "n2", "n4"), 0.9) if night == 3 else {}
        hosts = ("n1", "n2", "n3", "n4")
        nights.add(*(cell(host, 100 * slow.get(host, 1) * rng.gauss(1, 0.002)) for host in hosts))
    before = orch.json("check", "--json", "--hosts", "n4", expect=1)["findings"]
    assert [finding["kind"] for finding in before] == ["regression"]
    assert orch.json("check", "--json", "--accept", "n1", "--accept", "n2", expect=1)["findings"] == before


def random_fleet(store, rng):
    """Small and young, as that is where each twin's history counts most."""
    nights, hosts = Nights(store), [f"n{number}" for number in range(rng.randint(2, 6))]
    length, noise = rng.randint(2, 12), rng.choice((0, 0.003, 0.02))
    faults = {host: (rng.randrange(1, length + 2), rng.uniform(0.7, 0.95)) for host in hosts}
    for night in range(length):
        cells = []
        for host, (onset, share) in faults.items():
            sick = night >= onset
            score = 100 * math.exp(rng.gauss(0, noise)) * (share if sick else 1)
            metrics = {
                "errors": (int(sick or rng.random() < 0.1), "", False),
                "rounded": (round(rng.gauss(0.3 if sick else 0.23, 0.02), 1), "ms", False),
            }
            machine = probe(memory_gib=48 if sick and share < 0.8 else 64)
            failed = rng.random() < 0.05
            cells.append(cell(host, Status.FAILED if failed else score, machine=machine, metrics=metrics))
        nights.add(*cells)
    return hosts


@pytest.mark.parametrize("seed", range(4))
def test_accepting_a_host_never_changes_what_is_found_of_another(tmp_path, seed):
    rng, compared = random.Random(seed), 0
    for fleet in range(10):
        store = Store(tmp_path / str(fleet))
        others = random_fleet(store, rng)
        before = health.findings(store, None)
        rng.shuffle(others)
        while len(others) > 1:
            health.accept(store, others.pop() + rng.choice(("", "", ":gpu0")))
            expected = [finding for finding in before if finding.host in others]
            assert health.findings(store, None, others) == expected
            compared += len(expected)
    assert compared > 20


def test_accepting_most_of_a_fleet_leaves_the_rest_confirmed(orch):
    """Its drop is too small to be confirmed by itself."""
    nights, rng, hosts = Nights(orch.store()), random.Random(1), [f"n{number}" for number in range(32)]
    for night in range(10):
        shares = {host: 1 if night < 8 else 0.935 if host == "n0" else 0.88 for host in hosts}
        nights.add(*(cell(host, 100 * share * rng.gauss(1, 0.005)) for host, share in shares.items()))
    [before] = health.findings(nights.store, None, ["n0"])
    for host in hosts[1:]:
        health.accept(nights.store, host)
    assert before.confirmed and health.findings(nights.store, None) == [before]


def test_what_was_accepted_of_a_run_is_hidden_with_it(orch):
    nights = Nights(orch.store())
    nights.series("a", [100, 100, 100, 90, 10])
    assert "once for each host" in orch("check", "--accept", "a*", expect=2).stderr
    orch("check", "--accept", "a")
    orch("store", "hide", "5")
    nights.series("a", [70])
    assert "against 100 GFLOPS" in health.findings(nights.store, None)[0].message
    orch("store", "unhide", "5")
    assert health.findings(nights.store, None) == []


def test_mending_its_twins_is_no_news_of_an_accepted_host(tmp_path):
    nights = Nights(Store(tmp_path))

    def found(**scores):
        nights.add(*(cell(host, scores.get(host, 100)) for host in "abcde"))
        return {(finding.host, finding.kind) for finding in health.findings(nights.store, None)}

    for _ in range(4):
        found()
    found(a=70, b=70, c=70)
    for host in "ab":
        health.accept(nights.store, host)
    assert found(a=70, b=70) == set()
    assert found(a=60, b=70) == {("a", "regression"), ("a", "outlier")}
    assert ("b", "outlier") in found(a=70, b=70, c=130, d=130, e=130)


def test_an_acceptance_rests_on_a_run_that_is_judged_and_hiding_that_says_so(orch):
    nights = Nights(orch.store())
    for score in (100, 100, 100, 70):
        nights.add(cell("a", score), suite="nightly")
    typo = nights.add(cell("a", Status.FAILED, workload="ehco hi"))
    with nights.store.transaction() as db:
        db.execute("UPDATE runs SET plan = ? WHERE id = ?", ('{"request": {"command": ["ehco"]}}', typo.id))
    orch("check", "--accept", "a")
    assert "accepted" not in orch("store", "hide", typo.name).stderr
    orch("check")
    assert "a: accepted in this run" in orch("store", "hide", "4").stderr
