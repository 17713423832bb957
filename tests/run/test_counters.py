"""The health counters, from a host's files and tools through `orch run` to the store and the export."""

import json

import pytest

from orchestrator.agent.job import journal
from orchestrator.agent.protocol import counters as names
from orchestrator.analysis import counters, sampled
from tests.rig import trials
from tests.rig.cli import Orch
from tests.rig.hardware import AMD, EDAC, Nvidia, Tree
from tests.rig.wait import until

RUN = ("run", "--workloads", "work", "--trials", "1", "--runtime", "native")


def define(orch, hosts, more="", **workload):
    """Each host is its variables, and the shell line that its trial runs."""
    keys = {name: orch.host_keys(name, **env, DOES=does) for name, (env, does) in hosts.items()}
    lines = "".join(f"\n  {name}: {{local: true, {text}}}" for name, text in keys.items())
    work = json.dumps({"command": "sh -c 'eval \"$DOES\"'", "device": "cpu", **workload})
    orch.inventory(f"hosts:{lines}\nworkloads:\n  work: {work}\n{more}")


def stored(orch):
    return {cell.host: cell for cell in trials.stored(orch)}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    orch = Orch(tmp_path_factory.mktemp("counters"))
    server, geforce = Nvidia(orch.dir / "server", 3, ecc=True), Nvidia(orch.dir / "geforce")
    server.set(0, ecc_uncorrected_lifetime=4, pcie_replays=120)
    server.log.write_text("4,7,100,-;NVRM: Xid (PCI:0000:0a:00): 48, of last week\n")
    faults = [server.set_command(0, pcie_replays=125, remap_pending=True), server.xid_command(0, 13)]
    faults += [server.set_command(1, lost=True), server.xid_command(1, 79), "exit 1"]
    geforce.set(0, load=99, generation=3, max_generation=3, slot_generation=3)
    geforce.log.unlink()
    tree = Tree(orch.dir / "amd").edac(1, 5).edac(0, 2, controller=1).amd_card().amd_counters(pages="RR")
    rises = [tree.write_command(f"{EDAC}/mc1/ue_count", 2)]
    rises.append(tree.write_command(f"{AMD}/ras/umc_err_count", "ue: 3\nce: 0"))
    hosts = {
        "server": (server.env, "; ".join(faults)),
        "geforce": (geforce.env, "sleep 0.3"),
        "amd": (tree.env, "; ".join(rises)),
        "plain": (Tree(orch.dir / "plain").env, "true"),
    }
    define(orch, hosts)
    orch(*RUN, expect=1)
    yield orch
    orch.close()


def test_a_trial_that_crashes_a_card_leaves_the_counters_of_the_others(fleet):
    read = counters.of(stored(fleet)["server"])
    assert (read.before["gpu0"]["pcie_replays"], read.rise("gpu0", names.PCIE_REPLAYS)) == (120, 5)
    assert (read.before["gpu0"]["remap_pending"], read.after["gpu0"]["remap_pending"]) == (0, 1)
    assert (read.after["gpu0"]["ecc_uncorrected"], read.after["gpu0"]["ecc_uncorrected_lifetime"]) == (0, 4)
    assert read.xids == {"gpu0": [13], "gpu1": [79]}
    assert read.lost == {"gpu1"} and "Unable to determine" in read.problems["gpu1"]
    assert "gpu1" not in read.after and read.rise("gpu1", names.ECC_UNCORRECTED) is None
    assert read.after["gpu2"] == read.before["gpu2"] and not any(read.after["gpu2"].values())


def test_what_a_host_lacks_is_not_zero(fleet):
    geforce, plain = (counters.of(stored(fleet)[name]) for name in ("geforce", "plain"))
    assert geforce.after["gpu0"] == {"pcie_replays": 0, "reset_needed": 0} and geforce.xids is None
    assert geforce.latest("gpu0", names.ECC_UNCORRECTED) is None and not (geforce.unread or geforce.problems)
    assert plain.finished and plain.after == {} and not (plain.unread or plain.problems)


def test_amd_and_edac(fleet):
    read = counters.of(stored(fleet)["amd"])
    assert read.before["cpu"] == {"edac_uncorrected": 1, "edac_corrected": 7}
    assert (read.rise("cpu", names.EDAC_UNCORRECTED), read.rise("gpu0", names.ECC_UNCORRECTED)) == (2, 3)
    assert read.after["gpu0"]["retired_pages"] == 2


def test_a_card_in_an_older_slot_is_at_its_best(fleet):
    cell = stored(fleet)["geforce"]
    card = sampled.gpu(cell, "gpu0")
    assert (card.pcie.card_generation, card.pcie.slot_generation, card.best_generation) == (4, 3, 3)
    assert sampled.working_generation(cell, "gpu0", sampled.windows(cell)) == 3
    idle = stored(fleet)["server"]
    assert sampled.working_generation(idle, "gpu2", sampled.windows(idle)) is None


def test_they_travel_through_the_export_and_an_older_one_has_none(fleet, orch):
    document = fleet.json("export", "--format", "json")
    del document["runs"][0]["hosts"]["amd"]["counters"]
    (orch.dir / "runs.json").write_text(json.dumps(document))
    orch("import", "runs.json")
    assert counters.of(stored(orch)["server"]) == counters.of(stored(fleet)["server"])
    older = counters.of(stored(orch)["amd"])
    assert not older.recorded and older.latest("cpu", names.EDAC_UNCORRECTED) is None
    document["runs"][0]["hosts"]["server"]["counters"]["after"]["devices"]["gpu0"]["pcie_replays"] = -1
    (orch.dir / "runs.json").write_text(json.dumps(document))
    assert "counters.after.devices.gpu0.pcie_replays is wrong" in orch("import", "runs.json", expect=2).stderr


def test_probe_shows_what_identifies_a_card(orch):
    define(orch, {"box": (Nvidia(orch.dir / "cards", ecc=True).env, "true")})
    facts = "VBIOS 94.02.42.00.A9, default limit 350 W, memory up to 9751 MHz, Gen4 card, Gen4 slot"
    assert f"  gpu0 id   serial 1324021000000, {facts}\n" in orch("probe").stdout


def test_the_last_cell_ends_after_the_second_reading(orch):
    """A controller that reconnects discards a job whose cells have all ended."""
    define(orch, {"box": (Tree(orch.dir / "root").edac().env, "true")})
    orch(*RUN, "--detach")
    path = until(lambda: next(orch.workdir("box").glob("runs/*/journal"), None))
    until(lambda: journal.has_ended(str(path)))
    kinds = [record["kind"] for record in journal.read(str(path), 0)[0]]
    assert kinds == ["begin", "counters", "running", "trial", "counters", "cell", "end"]


def test_a_detached_job_is_cancelled_although_nvidia_smi_hangs(orch):
    cards, tree = Nvidia(orch.dir / "cards", ecc=True), Tree(orch.dir / "root").edac()
    does = [cards.behave_command(hang=True), cards.xid_command(0, 119), f"touch {orch.dir}/hung", "sleep 60"]
    define(orch, {"box": ({**cards.env, **tree.env}, "; ".join(does))})
    orch(*RUN, "--detach")
    until((orch.dir / "hung").exists)
    orch("cancel", "last")
    cell = stored(orch)["box"]
    read = counters.of(cell)
    assert cell.status == "cancelled" and read.xids == {"gpu0": [119]} and list(read.after) == ["cpu"]
    assert read.problems == {"gpu0": "nvidia-smi did not answer in time"} and not read.lost
