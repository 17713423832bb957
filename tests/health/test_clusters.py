"""A cluster with `each_node` has one name in the inventory, and one for each node in the store."""

from contextlib import closing
from dataclasses import replace

import pytest

from orchestrator.inventory import load
from orchestrator.plan import Request, build
from orchestrator.records import Status
from orchestrator.run import cluster
from orchestrator.store import debts
from orchestrator.store.ongoing import Ongoing
from tests.rig import made_cells
from tests.rig.nights import Nights
from tests.rig.nights import cell as night_cell

INVENTORY = """
    hosts:
      hpc: {address: 127.0.0.1, port: 9, slurm: {each_node: true}, tags: [far]}
      new-n1: {local: true}
    workloads: {job: {command: "true"}}
"""


@pytest.fixture
def run(orch, monkeypatch):
    """One in which hpc-n2 has failed."""
    orch.inventory(INVENTORY)
    monkeypatch.setattr(cluster, "visit", lambda *_: {"hpc": {"n1": None, "n2": None}})
    plan = cluster.with_each_node(
        build(load(orch.dir / "inventory.yaml"), Request(workloads=["job"]), None), None
    )
    cells = [
        made_cells.cell(name, workload="job", reproduce=plan.reproduce(name, plan.tasks[0], None))
        for name in ("hpc-n1", "hpc-n2", "new-n1")
    ]
    cells = [replace(cell, run=cells[0].run) for cell in cells]
    cells[1].status = Status.FAILED
    with closing(orch.store()) as store:
        (ongoing := Ongoing(store, cells[0].run)).create(plan.without_secrets(), cells)
        for cell in cells:
            ongoing.close_host(cell.host, Status.OK, "")
        ongoing.finish(None)
    return ongoing.run


@pytest.mark.usefixtures("run")
def test_check_counts_the_nodes_and_takes_either_name(orch):
    said = orch("check", "--hosts", "hpc", "--junit", "out.xml", expect=1).stderr
    assert (
        said == "Findings: 1. Hosts checked: 2.\n"
        and "never measured" not in (orch.dir / "out.xml").read_text()
    )
    for pattern in ("hpc-n1", "hpc,!hpc-n2", "!hpc"):
        assert orch("check", "--hosts", pattern).stderr == "Findings: none. Hosts checked: 1.\n"


@pytest.mark.usefixtures("run")
def test_a_cluster_is_unreachable_only_until_a_node_answers(orch):
    with closing(orch.store()) as store:
        Nights(store).add(night_cell("hpc", Status.UNREACHABLE))
        assert "hpc  unreachable" in orch("check", expect=1).stdout
        Nights(store).add(night_cell("hpc-n1", 1))
        assert "unreachable" not in orch("check", expect=1).stdout


@pytest.mark.usefixtures("run")
def test_the_clusters_name_and_tags_stand_for_its_nodes(orch):
    for pattern, ranked in {"hpc": "hpc-n1", "@far": "hpc-n1", "!hpc": "new-n1"}.items():
        shown = orch("rank", "--hosts", pattern).stdout
        assert shown.startswith(f"{ranked} is the only machine")
    logs = orch("logs", "--hosts", "hpc").stdout
    assert [line.split()[1] for line in logs.splitlines() if line[:2] == "=="] == ["hpc-n1", "hpc-n2"]
    orch("report", "--hosts", "hpc")
    page = (orch.dir / "reports/index.html").read_text()
    assert "hpc-n2" in page and "new-n1" not in page


@pytest.mark.usefixtures("run")
def test_rank_names_the_attempt_that_gave_no_result(orch):
    said = orch("rank", "--hosts", "hpc-n2", expect=None).stdout
    assert "in run 0001, has no result: failed" in said and "`orch run --retry 0001`" in said


@pytest.mark.parametrize(("old", "new"), [("hpc", "big"), ("hpc-n2", "hpc-n9")])
@pytest.mark.usefixtures("run")
def test_a_retry_needs_the_new_name_in_the_inventory(orch, old, new):
    orch("store", "rename-host", old, new)
    cluster_name = new.partition("-")[0]
    said = orch("run", "--retry", "1", "--hosts", cluster_name, expect=2).stderr
    assert f"inventory.yaml has no {new}. After `orch store rename-host`" in said


def test_a_renaming_is_refused_for_the_sake_of_a_node(orch, run):
    assert "hpc-n1 and new-n1 both took part" in orch("store", "rename-host", "hpc", "new", expect=2).stderr
    hook = {"suite": "nightly", "command": "resume {host}", "folder": orch.dir, "timeout": 1}
    with closing(orch.store()) as store:
        debts.save(store, debts.Debt(run=run.id, uid=run.uid, host="hpc-n1", since=0, **hook))
    assert "hpc-n1 may still be drained" in orch("store", "rename-host", "hpc", "big", expect=2).stderr
