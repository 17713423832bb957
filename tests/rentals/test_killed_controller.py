"""A rented box that outlives its controller, or is destroyed under it."""

from ..rig.wait import until
from .test_rentals import PAID, vast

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
