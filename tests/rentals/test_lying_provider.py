"""No box leaks and no stranger's box is touched, whatever the provider says. Through the real `orch`."""

import itertools
import json
import shutil
import signal

import pytest

from orchestrator.rentals import ledger

from ..rig import leaks
from ..rig.gpueater import LOGIN, FakeGpuEater
from ..rig.market import DRIP
from ..rig.vast import BAD_KEY, TOO_FAST
from ..rig.wait import until
from .test_rentals import PAID, endless, rent, vast

__all__ = ["vast"]  # a fixture, which ends by checking that only the stranger's box is left
STRANGER = 9000


def ours(vast):
    return [id for id in list(vast.instances) if id != STRANGER]


def twice(vast):
    def play(ordinary):
        ordinary()
        for offer in vast.offers.values():
            offer["rented"] = False
        return ordinary()

    return play


def test_a_create_that_answers_429_but_made_a_box_is_not_repeated(orch, vast):
    vast.offer(0.2)
    vast.plays["create"] = [lambda ordinary: ordinary() and TOO_FAST]
    orch(*PAID, "--", "true")
    assert len(vast.calls("create")) == 1 and not ours(vast)


def test_a_duplicate_is_destroyed_and_billed_and_the_box_that_the_reply_names_is_left_alone(orch, vast):
    vast.offer(0.2, inet_down_cost=0.01)
    vast.plays["create"] = [lambda ordinary: twice(vast)(ordinary) and (200, {"new_contract": STRANGER})]
    orch(*PAID, "--", "true")
    assert set(vast.touched) == {9001, 9002} and not ours(vast)
    assert orch.store().runs()[0].bill_usd > 2 * 0.08
    assert "touches no other box" in orch("rentals", "destroy", STRANGER, "--yes", expect=2).stderr


def test_a_list_that_never_ends_keeps_neither_ctrl_c_nor_the_destroy_waiting(orch, vast):
    vast.offer(0.2, box={"actual_status": "loading"})
    pages = ((200, {"instances": [], "next_token": str(page)}) for page in itertools.count())
    vast.always["list"] = lambda ordinary: next(pages) if vast.calls("create") else ordinary()
    process = orch.start(*PAID, "--", "true")
    until(lambda: ours(vast))
    process.send_signal(signal.SIGINT)
    _, said = process.communicate(timeout=90)
    assert not ours(vast)
    assert process.returncode == 1 and "NOT DESTROYED" in said and "does not end" in said


def test_the_third_ctrl_c_leaves_a_provider_that_never_answers_and_says_so(orch, vast):
    vast.offer(0.2, box={"actual_status": "loading"})
    vast.always["create"] = lambda ordinary: ordinary() and DRIP
    vast.always["list"] = lambda ordinary: (502, "") if vast.calls("create") else ordinary()
    process = orch.start(*PAID, "--", "true")
    until(lambda: ours(vast))
    for expected in ("Stopping the work", "Making sure that"):
        process.send_signal(signal.SIGINT)
        assert any(expected in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    _, said = process.communicate(timeout=90)
    assert process.returncode == 1 and "NOT DESTROYED" in said
    vast.always.clear()
    orch("rentals", "destroy", "--all", "--yes")


def test_the_last_sweep_finds_a_box_of_a_closed_entry_and_spares_another_runs(orch, vast):
    vast.offer(0.2)
    command, started = endless(orch)
    other = orch.start(*PAID, *command)
    until(started.exists)
    (in_use,) = ours(vast)

    def appear_late(ordinary):
        vast.add_instance(vast.calls("create")[-2].json["label"], actual_status="loading")
        return ordinary()

    vast.offer(0.3), vast.offer(0.4, box={"actual_status": "exited"})
    vast.plays["create"] = [(410, {"error": "no_such_ask"}), appear_late]
    orch(*PAID, "--", "true", expect=3)
    assert ours(vast) == [in_use]

    shutil.copytree(orch.dir / ".orch", orch.dir / "copy")
    assert "another copy of this store" in orch("--store", "copy", "attach", "1", expect=1).stderr
    assert ours(vast) == [in_use]

    # A killed run is swept by the orch that takes it over.
    other.kill()
    other.wait()
    orch("cancel", "1")
    assert not ours(vast) and all(run.bill_usd > 0 for run in orch.store().runs())


def test_orch_rentals_looks_for_the_labels_of_closed_entries(orch, vast):
    vast.offer(0.2, box={"actual_status": "exited"})
    orch(*PAID, "--", "true", expect=3)
    (entry,) = ledger.entries(orch.store())
    assert entry.ended
    late = [vast.add_instance(entry.label, actual_status="loading") for _ in range(2)]
    vast.plays["list"] = [BAD_KEY]
    unsure = orch("rentals", expect=1)
    assert "NOT CHECKED" in unsure.stderr and not unsure.stdout
    shown = orch("rentals", expect=1).stdout
    assert all(str(id) in shown for id in late)
    orch("rentals", "destroy", late[1], "--yes")


def test_gpueater_launches_twice_and_hides_a_box_once(orch):
    with FakeGpuEater(orch.dir / "eater") as eater:
        orch.env["GPUEATER_URL"] = eater.url
        (orch.dir / ".eater").write_text(json.dumps({"gpueater": LOGIN}))
        stranger = eater.add_instance("orch-0001-of-another-store")
        nothing = (200, {"data": [], "error": None})

        def agree_and_hide(ordinary):
            eater.plays["instance_list"] = [nothing]
            return nothing

        eater.plays["launch_ondemand_instance"] = [lambda ordinary: ordinary() and ordinary()]
        eater.plays["force_terminate"] = [None, agree_and_hide]
        rent(orch, ", transport: openssh", box="provider: gpueater, gpu: P4000")
        orch(*PAID, "--ssh-config", "/dev/null", "--", "true")
        assert list(eater.instances) == [stranger] and stranger not in eater.touched and not eater.keys


@pytest.mark.parametrize("seed", [21, 25, 26])
def test_seeded_lies_and_signals(orch, seed):
    outcome = leaks.one_run(orch, seed, slow=False)
    assert outcome.faults and outcome.clean, outcome
