"""`orch store rename-host`."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from orchestrator.agent.protocol.counters import JobCounters, NodeCounters
from orchestrator.agent.protocol.samples import NodeSamples, Samples
from orchestrator.errors import BadInput
from orchestrator.inventory import load
from orchestrator.plan import Plan, Request, build
from orchestrator.plan.build import Verification
from orchestrator.records import Status
from orchestrator.store import collected, debts, renaming
from orchestrator.store.ongoing import Ongoing
from tests.rig import made_cells
from tests.rig.cli import Orch
from tests.rig.nights import Nights, cell, probe


def hosts(orch):
    return [each["host"] for each in orch.cells()]


def findings(orch):
    return [(each["host"], each["kind"]) for each in orch.json("check", "--json", expect=None)["findings"]]


def test_two_names_become_one_history_and_can_be_parted_again(orch):
    with closing(orch.store()) as store:
        nights = Nights(store)
        nights.series("old", [100] * 8)
        nights.series("new", [50] * 2)
    before = orch.json("export")
    assert ("new", "regression") not in findings(orch)
    said = orch("store", "rename-host", "old", "new")
    assert "in 8 runs" in said.stdout and "the 2 runs" in said.stdout and "warning" not in said.stderr
    assert findings(orch) == [("new", "regression")] and set(hosts(orch)) == {"new"}
    assert "old was renamed to new" in orch("runs", "1").stdout
    assert "were renamed to new" in orch("store", "rename-host", "old", "new", expect=2).stderr

    orch("store", "rename-host", "new", "third")
    orch("store", "rename-host", "third", "new")
    assert "is undone" in orch("store", "rename-host", "new", "old").stdout
    assert orch.json("export") == before
    orch("store", "rename-host", "new", "old")
    assert set(hosts(orch)) == {"old"}


def test_what_was_accepted_follows_and_goes_back_to_its_own_host(orch):
    with closing(orch.store()) as store:
        nights = Nights(store)
        nights.series("a", [100] * 8 + [50] * 2)
        nights.series("b", [10] * 8 + [5] * 2, machine=probe(model="GTX 1070"))
    orch("check", "--accept", "a", expect=1)
    assert "two machines" in orch("store", "rename-host", "a", "b").stderr
    orch("store", "rename-host", "b", "a")
    assert findings(orch) == [("b", "regression")]
    orch("store", "rename-host", "a", "c")
    assert findings(orch) == [("b", "regression")]


def test_both_names_in_one_run_are_two_machines_until_it_is_hidden(orch):
    with closing(orch.store()) as store:
        nights = Nights(store)
        nights.add(cell("a", 1))
        nights.add(cell("a", 1), cell("b", 2))
    refusals = {"b": "orch store hide 0002", "a": "both a", "b c": "cannot be a name", "": "cannot be a name"}
    for new, cause in refusals.items():
        assert cause in orch("store", "rename-host", "a", new, expect=2).stderr
    assert "no host 'aa'" in orch("store", "rename-host", "aa", "c", expect=2).stderr
    assert hosts(orch) == ["a", "a", "b"]
    orch("store", "hide", "2")
    assert "Both names stay in run 0002" in orch("store", "rename-host", "a", "b").stderr
    assert hosts(orch) == ["b", "a", "b"]


def test_an_old_name_that_lingered_in_the_inventory_is_no_second_machine(orch):
    with closing(orch.store()) as store:
        nights = Nights(store)
        nights.add(cell("a", 1))
        nights.add(cell("a", Status.UNREACHABLE), cell("b", 1))
        assert [run.id for run in renaming.rename(store, "a", "b", []).both] == [2]
        assert [each.host for each in store.cells()] == ["b", "a", "b"]
        renaming.rename(store, "b", "a", [])
        assert [each.host for each in store.cells()] == ["a", "a", "b"]


def test_a_retry_the_logs_and_the_files_follow_and_the_old_name_is_free(orch):
    def inventory(name):
        orch.inventory(f"""
            hosts: {{{name}: {{local: true, {orch.host_keys("one")}}}}}
            workloads: {{job: {{command: "echo hi | tee out; test -e {orch.dir}/mended", collect: [out]}}}}
        """)

    inventory("old")
    orch("run", "--hosts", "old", "--workloads", "job", "--trials", "1", expect=1)
    assert "inventory still has old" in orch("store", "rename-host", "old", "new").stderr
    assert "hi" in orch("logs", "--hosts", "new").stdout
    assert [path.name for path in orch.dir.glob(".orch/collected/*/*")] == ["new"]
    inventory("new")
    (orch.dir / "mended").touch()
    orch("run", "--retry", "1")
    first, second = orch.cells()
    assert (first["host"], first["reproduce"]) == (second["host"], second["reproduce"])
    made_cells.keep(orch, made_cells.cell("old"))
    assert hosts(orch) == ["new", "new", "old"]


def test_a_host_that_may_be_drained_keeps_its_name_until_that_is_settled(orch):
    made_cells.keep(orch, made := made_cells.cell("a"))
    hook = {"suite": "nightly", "command": "resume {host}", "folder": orch.dir, "timeout": 1}
    debt = debts.Debt(run=1, uid=made.run.uid, host="a", since=0, stage="failed", failure="failed", **hook)
    with closing(orch.store()) as store:
        debts.save(store, debt)
    assert "orch cancel 0001 --forget" in orch("store", "rename-host", "a", "b", expect=2).stderr
    orch("cancel", "0001", "--forget")
    orch("store", "rename-host", "a", "b")


def test_a_failure_part_way_changes_nothing(orch):
    def fails(*_):
        raise BadInput("no")

    made_cells.keep(orch, made := made_cells.cell("a"))
    with closing(orch.store()) as store:
        (folder := collected.trial_folder(store, [made], 1)).mkdir(parents=True)
        with pytest.raises(BadInput):
            renaming.rename(store, "a", "b", [fails])
        assert store.cells()[0].host == "a" and folder.exists() and not renaming.history(store)


def test_members_nodes_and_the_host_of_like_follow(orch):
    orch.inventory("""
        hosts: {a: , b: , hpc-n1: , other: }
        groups: {pair: [a, b]}
        workloads: {job: {command: "true"}}
    """)
    plan = build(load(orch.dir / "inventory.yaml"), Request(hosts="pair,hpc-n1", workloads=["job"]), None)
    plan.entries, plan.verify = {"hpc-n1": "hpc"}, Verification(burn_seconds=1, like="other")
    details = {"node_names": ["a", "b"], "node_step_seconds": {"a": 1, "b": 2}, "slowest_node": "b"}
    details |= {"pairs": [{"from": "b", "to": "a"}, "b"], "links": [{"host": "b", "interface": "b"}]}
    team = made_cells.cell("pair", [1], details=details)
    team.trials[0].samples.nodes["b"] = NodeSamples(None, None, Samples())
    team.machine.notes = "a, b"
    team.machine.counters = JobCounters(nodes={"b": NodeCounters()})
    node = replace(made_cells.cell("hpc-n1", reproduce="orch run --hosts hpc --workloads job"), run=team.run)
    with closing(orch.store()) as store:
        Ongoing(store, team.run).create(plan.without_secrets(), [team, node])
        Nights(store).add(cell("other", 1))
        with pytest.raises(BadInput, match="both took part"):
            renaming.rename(store, "a", "b", [])
        for old, new in {"b": "é", "pair": "duo", "hpc": "big", "other": "good"}.items():
            renaming.rename(store, old, new, [])
        team, node = store.cells(1)
        store.load_traces([team])
        plan = Plan.from_stored(Ongoing(store, team.run).plan())
    assert team.details == {
        "node_names": ["a", "é"],
        "node_step_seconds": {"a": 1, "é": 2},
        "slowest_node": "é",
        "pairs": [{"from": "é", "to": "a"}, "b"],
        "links": [{"host": "é", "interface": "b"}],
    }
    assert team.machine.notes == "a, é" and "verify" in orch("runs").stdout.splitlines()[1].split()
    assert [*team.trials[0].samples.nodes] == [*team.machine.counters.nodes] == ["é"]
    assert (team.host, node.host, node.asked_host) == ("duo", "big-n1", "big")
    assert (plan.groups, plan.entries, plan.verify.like) == ({"duo": ["a", "é"]}, {"big-n1": "big"}, "good")
    assert [host.name for host in plan.members_of("duo")] == ["a", "é"] and {*plan.targets} == {
        "duo",
        "big-n1",
    }


def test_an_import_does_not_bring_the_old_name_back(orch, tmp_path):
    theirs = Orch(tmp_path / "theirs")
    for wanted in (["Bob's laptop"], ["Bob's laptop"] * 2):
        made_cells.keep(theirs, made_cells.cell("laptop", probe={"machine_id": "bob"}))
        (orch.dir / "bob.json").write_text(json.dumps(theirs.json("export")))
        orch("import", "bob.json")
        if len(wanted) == 1:
            orch("store", "rename-host", "laptop", "Bob's laptop")
        assert hosts(orch) == wanted

    (orch.dir / "table.csv").write_text("host,seconds\nlaptop,1\n")
    orch("import", "table.csv")
    orch("store", "rename-host", "laptop", "theirs")
    (orch.dir / "table.csv").write_text("host,seconds\nlaptop,1\nserver,2\n")
    orch("import", "table.csv")
    assert sorted(hosts(orch)) == [*wanted, "server", "theirs"]
