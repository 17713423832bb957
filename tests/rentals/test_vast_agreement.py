"""What vast.ai and its boxes are reported to do, through the real `orch`."""

from ..rig.vast import NEEDS_SECOND_FACTOR
from .test_rentals import A_3090, PAID, RUN, rent, vast

__all__ = ["vast"]


def test_a_box_lets_us_in_whatever_the_attach_call_does_to_the_key_and_the_image_to_home(orch, vast):
    vast.offer(0.2)
    vast.image_env["HOME"] = str(orch.dir / "tmp")
    vast.key_fault = "unwritten"
    said = orch(*PAID, "--", "true").stderr
    assert len(vast.containers) == 1 and "cannot destroy itself" not in said


def test_a_box_with_no_key_of_its_own_is_said_to_be_unable_to_destroy_itself(orch, vast):
    vast.offer(0.2)
    vast.gives_container_key = False
    vast.always["attach"] = (500, {})  # and the key of the onstart script is enough
    said = orch(*PAID, "--", "true").stderr
    assert "instance 9001 (box) cannot destroy itself, as vast.ai gave it no CONTAINER_API_KEY" in said


def test_a_key_that_needs_a_second_factor_fails_the_dry_run(orch, vast):
    vast.offer(0.2)
    vast.always.update(dict.fromkeys(["list", "create", "show", "destroy"], NEEDS_SECOND_FACTOR))
    assert "make a new API key there" in orch(*RUN, "--dry-run", "--", "true", expect=2).stderr


def test_an_offer_that_is_forbidden_is_skipped_and_a_mistyped_image_costs_one_box(orch, vast):
    said = "Error response from daemon: manifest for ubuntu:2.04 not found: manifest unknown"
    for price in (0.2, 0.3, 0.4):
        vast.offer(price, box={"actual_status": "loading", "status_msg": said})
    forbidden = {"error": "invalid_args", "msg": "error 403/3586: Offer 100 is not your own.", "ask_id": 100}
    vast.plays["create"] = [(403, forbidden)]
    rent(orch, box=f"{A_3090}, image: 'ubuntu:2.04'")
    orch(*PAID, "--", "true", expect=3)
    (cell,) = orch.store().cells()
    assert said in cell.reason and "Check `image`" in cell.reason
    assert len(vast.calls("create")) == 2
