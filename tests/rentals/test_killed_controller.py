"""A rented box that outlives its controller, or is destroyed under it."""

from ..rig.trials import stored
from ..rig.vast import BAD_KEY
from ..rig.wait import until
from .test_rentals import PAID, endless, vast

__all__ = ["vast"]  # a fixture


def keys(orch):
    return list((orch.dir / "tmp").glob("orch-rental-*"))


def test_a_forgotten_box_that_is_still_listed_is_named_and_destroyed_only_by_its_id(orch, vast):
    vast.offer(0.2, box={"actual_status": "loading"})
    run = orch.start(*PAID, "--", "true")
    until(lambda: vast.calls("attach"))
    run.kill()
    run.wait()
    box = max(vast.instances)
    orch("rentals", "forget", box, "--yes")
    assert not keys(orch)
    for command in (["rentals"], ["rentals", "destroy", "--all", "--yes"]):
        assert f"`orch rentals destroy {box}`" in orch(*command, expect=1).stderr
    assert str(box) not in orch("cancel").stderr
    assert box in vast.instances
    orch("rentals", "destroy", box, "--yes")


def test_the_trials_on_a_killed_controllers_box_are_collected_before_it_is_destroyed(orch, vast):
    vast.offer(0.2)
    started, go = orch.dir / "started", orch.dir / "go"
    script = f"touch {started}; until [ -e {go} ]; do sleep 0.05; done"
    run = orch.start(*PAID, "--trials", 3, "--", "sh", "-c", script)
    until(started.exists)
    run.kill()
    run.wait()
    go.touch()
    vast.always.update(list=BAD_KEY, show=BAD_KEY)
    assert "it may hold results" in orch("attach", expect=1).stderr
    assert not vast.calls("destroy")
    vast.always.clear()
    assert "(box) is destroyed" in orch("attach").stderr
    assert [(cell.status, len(cell.trials)) for cell in stored(orch)] == [("ok", 3)]
    assert not keys(orch) and orch.store().runs()[0].bill_usd > 0


def test_a_run_says_that_its_box_was_destroyed(orch, vast):
    vast.offer(0.2)
    command, started = endless(orch)
    run = orch.start(*PAID, *command)
    until(started.exists)
    assert "are lost" in orch("rentals", "destroy", "--all", "--yes").stderr
    run.communicate(timeout=90)
    assert "(box) was destroyed" in stored(orch)[0].reason
