"""What a cell says of itself."""

import pytest

from orchestrator.analysis.results import Result
from orchestrator.records import Status, Trial
from tests.rig.made_cells import cell


def with_details(values, details_of, **fields):
    made = cell(values=values, **fields)
    for trial in made.trials:
        trial.details = details_of(trial.value)
    return made


@pytest.mark.parametrize("name", ["epoch_seconds", "step_seconds", "solve_seconds"])
def test_a_time_that_follows_from_a_trials_value_follows_from_the_score(name):
    made = with_details([700] * 7 + [350] * 3, lambda value: {name: 15_000 / value})
    assert made.details[name] == pytest.approx(15_000 / Result(made).value)


def test_other_details_are_those_of_the_trial_nearest_the_score():
    made = with_details([10, 21, 40], lambda value: {"loss": value, "phases": {"data": value}})
    made.trials.append(Trial(4, Status.FAILED, details={"loss": 0, "phases": {"data": 0}}))
    assert made.details == {"loss": 21, "phases": {"data": pytest.approx(Result(made).value)}}


def test_a_users_own_time_is_one_that_was_reported():
    made = with_details([10, 21, 40], lambda value: {"requests": value, "total_seconds": value * 3})
    assert made.details == {"requests": 21, "total_seconds": 63}


def test_the_slowest_node_is_the_one_whose_time_is_shown_as_longest():
    def nodes(value):
        times = {"a": 1.1, "b": 1.0} if value == 20 else {"a": 1.0, "b": 2.0}
        return {"node_step_seconds": times, "slowest_node": max(times, key=times.get)}

    assert with_details([10, 20, 40], nodes).details["slowest_node"] == "b"


def test_a_cell_without_a_score_has_the_details_of_its_last_trial():
    assert with_details([1, 2], lambda v: {"step_seconds": v}, status=Status.INVALID).details == {
        "step_seconds": 2
    }
    assert cell(values=[], status=Status.SKIPPED).details == {}


@pytest.mark.parametrize("odd", ["soon", None, [1], {"a": "b"}, 10**400, True])
def test_a_time_that_is_no_number_is_passed_through_or_left_out_of_the_mean(odd):
    assert with_details([1, 2], lambda value: {"step_seconds": odd}).details == {"step_seconds": odd}
    mixed = with_details([1, 2, 4], lambda value: {"step_seconds": odd if value == 1 else value})
    assert mixed.details["step_seconds"] == pytest.approx(8**0.5)
