"""Samples, steps and spans from JSON: strictly for an import, leniently for the store."""

import pytest

from orchestrator.agent.protocol.record import Malformed
from orchestrator.agent.protocol.samples import Samples, parse_span, parse_steps

WARNING = {"kind": "sensor", "message": "Too many nodes.", "device": "cpu"}
OWN = {"t": [1, 1.5], "cpu": {"load_pct": [None, 50]}, "gpu0": {"of_a_later_orch": [1, 2]}, "warnings": []}


@pytest.mark.parametrize("lenient", [False, True])
def test_the_released_shape_comes_back_as_it_was(lenient):
    node = {"probe": {}, "span": [7, 8], "samples": {**OWN, "warnings": [WARNING]}}
    for stored in ({}, OWN, {**OWN, "nodes": {"n2": node}}):
        assert Samples.parse(stored, lenient).to_json() == stored


@pytest.mark.parametrize("odd", ["7", "", [], {}, float("nan"), 1e15, 10**400])
def test_what_is_not_a_reading_is_a_gap(odd):
    samples = Samples.parse({"t": [1, 2], "cpu": {"load_pct": [odd, 0]}}, lenient=True)
    assert samples.column("cpu", "load_pct") == [None, 0]
    assert parse_steps([[1, odd, 1], odd, [2, 1, 5], [3, 1]], lenient=True) == [[2, 1, 5]]
    assert parse_steps([[1, 1, 1e30 if odd == 1e15 else odd]], lenient=True) == []
    assert parse_span([0, odd], lenient=True) is None


def test_absurd_readings_do_not_cancel_out():
    assert Samples.parse({"t": [1, 2], "cpu": {"x": [1e300, -1e300]}}).column("cpu", "x") == [None, None]


@pytest.mark.parametrize("times", [[2, 1], [1, None], [1], "12"])
def test_readings_that_cannot_be_placed_in_time_are_left_out(times):
    assert Samples.parse({"t": times, "cpu": {"x": [1, 2]}}, lenient=True).column("cpu", "x") == []


@pytest.mark.parametrize(
    ("damage", "where"),
    [
        ({"t": [1, None]}, "t"),
        ({"cpu": [1]}, "cpu"),
        ({"cpu": {"load_pct": [1, True]}}, "cpu.load_pct"),
        ({"warnings": [{"kind": "shared"}]}, "warnings.message"),
        ({"nodes": {"n2": {"probe": {}, "span": [1], "samples": {}}}}, "nodes.n2.span"),
    ],
)
def test_a_strict_parse_names_the_damage_that_a_lenient_one_passes_over(damage, where):
    with pytest.raises(Malformed, match=f"^{where}$"):
        Samples.parse({**OWN, **damage})
    Samples.parse({**OWN, **damage}, lenient=True)


@pytest.mark.parametrize("lenient", [True, False])
def test_a_step_may_count_its_items_in_operations(lenient):
    assert parse_steps([[2, 1.5, 3e15]], lenient) == [[2, 1.5, 3e15]]
