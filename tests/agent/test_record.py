"""Records mean what their annotations say, and no input makes parsing fail in another way."""

from __future__ import annotations

import contextlib
import inspect
import json
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.agent.protocol.probe import Probe
from orchestrator.agent.protocol.record import Count, Malformed, Record, parse_as
from orchestrator.remote.client import Agent

Colour = Literal["red", "green"]


class Part(Record):
    size: Count
    kind: Literal["part"] = "part"


class Whole(Record):
    name: str
    colour: Colour | None = None
    parts: list[Part] = []
    series: dict[str, list[float | None]] = {}


def test_a_record_survives_json():
    whole = Whole("a", "red", [Part(2)], {"t": [1.5, None]})
    assert Whole.parse(json.loads(json.dumps(whole.to_json()))) == whole
    assert whole.replace(name="b") == Whole("b", "red", [Part(2)], {"t": [1.5, None]}) != whole


def test_defaults_are_not_shared():
    Whole("a").parts.append(Part(1))
    Probe().cpu.isa.append("avx")
    assert (Whole("b").parts, Probe().cpu.isa) == ([], [])


def test_unknown_keys_are_dropped_and_null_takes_the_default():
    assert Whole.parse({"name": "a", "parts": None, "later": 1}) == Whole("a")


@pytest.mark.parametrize(
    ("data", "place"),
    [
        ([], "the top level"),
        ({}, "name"),
        ({"name": "a", "colour": "blue"}, "colour"),
        ({"name": "a", "parts": [{"size": 1}, {"size": -1}]}, "parts.1.size"),
        ({"name": "a", "parts": [{"size": True}]}, "parts.0.size"),
        ({"name": "a", "parts": [{"size": 1.5}]}, "parts.0.size"),
        ({"name": "a", "parts": [{"size": 1, "kind": "other"}]}, "parts.0.kind"),
        ({"name": "a", "series": {"t": [1, float("nan")]}}, "series.t.1"),
    ],
)
def test_a_malformed_field_is_named(data, place):
    with pytest.raises(Malformed) as raised:
        Whole.parse(data)
    assert str(raised.value) == place


def test_lenient_parsing_loses_only_the_malformed_field():
    probe = Probe.parse({"cpu": {"cores": "many", "threads": 8}, "gpus": 7}, lenient=True)
    assert (probe.cpu.cores, probe.cpu.threads, probe.gpus) == (None, 8, [])


_KEYS = st.sampled_from(["cpu", "gpus", "pcie", "width", "isa", "warnings", "kind", "message", "index"])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
)


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(_KEYS, _JSON, max_size=4))
def test_any_json_is_a_probe_or_malformed(data):
    lenient = Probe.parse(data, lenient=True)
    with contextlib.suppress(Malformed):
        assert Probe.parse(data) == lenient
    assert Probe.parse(lenient.to_json()) == lenient


def test_every_call_of_the_agent_has_types_that_can_be_parsed():
    calls = [call for name, call in vars(Agent).items() if not name.startswith("_")]
    functions = [inspect.getclosurevars(call).nonlocals["function"] for call in calls]
    assert len(functions) > 30
    for function in functions:
        for name, annotation in function.__annotations__.items():
            with contextlib.suppress(Malformed):
                assert name == "body" or parse_as(annotation, function.__module__, None) is None
