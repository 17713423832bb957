"""Sampling through rocm-smi and amd-smi, which stand-ins answer for with synthetic JSON."""

import json

import pytest

from orchestrator.agent import tools
from orchestrator.agent.hardware.sensors import feeds

from ..rig.hardware import program, replace
from ..rig.wait import until
from .test_sensors import newest, sampling, tree  # noqa: F401


def rocm_smi(cards):
    return {
        f"card{position}": {
            "PCI Bus": f"0000:{bus:02X}:00.0",
            "Temperature (Sensor edge) (C)": f"{degrees}.0",
            "sclk clock speed:": "(1200Mhz)",
            "Average Graphics Package Power (W)": "N/A (Secondary die)",
        }
        for position, (bus, degrees) in enumerate(cards)
    }


def amd_smi(cards):
    entries = [
        {
            "gpu": position,
            "bus": {"bdf": f"0000:{bus:02x}:00.0"},
            "temperature": {"edge": {"value": degrees, "unit": "C"}},
            "clock": {"gfx_0": {"clk": {"value": 1200, "unit": "MHz"}}},
            "power": "N/A",
        }
        for position, (bus, degrees) in enumerate(cards)
    ]
    return {"gpu_data": entries}


@pytest.fixture
def answer(tree, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(feeds, "TOOL_PERIOD_S", 0.05)

    def answer(name, document=None, script=None):
        if document:
            replace(tmp_path / "said", f"WARNING: low-power state\n{json.dumps(document)}")
        if script or not (tmp_path / "bin" / name).exists():
            monkeypatch.setenv("PATH", program(tmp_path / "bin", name, script or f"cat '{tmp_path}/said'"))

    return answer


@pytest.mark.parametrize(("name", "form"), [("rocm-smi", rocm_smi), ("amd-smi", amd_smi)])
def test_without_sysfs_each_card_keeps_its_own_readings_when_another_is_lost(answer, name, form):
    answer(name, form([(3, 40), (10, 50)]))
    with sampling() as sensors:
        recording = sensors.begin()
        answer(name, form([(10, 87)]))
        until(lambda: newest(recording, "gpu1", "temperature_c") == 87)
        until(lambda: ("gpu-fault", "gpu0") in recording.warnings)
        samples = recording.end()
    assert set(samples.devices["gpu0"]["temperature_c"]) == {40, None}
    assert samples.devices["gpu1"]["clock_mhz"][-1] == 1200 and "power_w" not in samples.devices["gpu1"]


def test_cards_with_no_address_are_told_apart_by_their_unique_id(answer):
    said = rocm_smi([(3, 40), (4, 87)])
    for number, card in enumerate(said.values()):
        card.update({"PCI Bus": "N/A", "Unique ID": f"0xabc{number}"})
    answer("rocm-smi", said)
    with sampling() as sensors:
        samples = sensors.begin().end()
    assert (samples.devices["gpu0"]["temperature_c"][0], samples.devices["gpu1"]["temperature_c"][0]) == (
        40,
        87,
    )


@pytest.mark.parametrize(("script", "cause"), [("exit 1", "give nothing"), ("exec sleep 600", "hung")])
def test_a_tool_fills_in_for_sysfs_and_its_failure_costs_a_warning(tree, answer, monkeypatch, script, cause):  # noqa: F811
    tree.amd_card().set_amd(clock=1600)
    (tree.root / "sys/class/drm/card0/device/hwmon/hwmon0/temp1_input").unlink()
    answer("rocm-smi", rocm_smi([(3, 87)]))
    with sampling() as sensors:
        recording = sensors.begin()
        until(lambda: newest(recording, "gpu0", "temperature_c") == 87)
        answer("rocm-smi", script=script)
        monkeypatch.setattr(tools, "DEADLINE_S", 0.2 if cause == "hung" else 15)
        until(lambda: ("sensor", "gpu0") in recording.warnings)
        samples = recording.end()
    assert cause in recording.warnings["sensor", "gpu0"]
    assert (samples.devices["gpu0"]["temperature_c"][-1], samples.devices["gpu0"]["clock_mhz"][-1]) == (
        None,
        1600,
    )
