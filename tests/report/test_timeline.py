"""From a sensor's file to the report's timeline."""

import time

import pytest

from orchestrator.agent.hardware import sysfs
from orchestrator.agent.hardware.probe import cpu
from orchestrator.agent.hardware.sensors import host, sampler
from orchestrator.agent.protocol import series
from orchestrator.agent.protocol.probe import Probe
from orchestrator.schedule import retention

from ..rig.browser import embedded
from ..rig.hardware import Tree
from ..rig.history import History, machine
from ..rig.wait import until
from .test_report import written


@pytest.fixture
def tree(tmp_path, monkeypatch):
    made = Tree(tmp_path / "root").cpus(1)
    monkeypatch.setenv("ORCH_SYSROOT", str(made.root))
    monkeypatch.setattr(sampler, "PERIOD_S", 0.005)
    return made


def sampled(store, points):
    """A history with one CPU trial, which the real sampler watched."""
    with sampler.Sampler(Probe(cpu=cpu.describe())) as sensors:
        recording = sensors.begin()
        until(lambda: len(recording.buffer.times) >= points)
        samples = recording.end()
    history = History(store)
    (trial,) = history.add(machine("box"), "job", [1]).trials
    trial.samples, trial.span = samples, [samples.times[0], samples.times[-1]]
    history.save(days_ago=10)
    return history


def drawn(history, name):
    """The heading of a series' panel, and its readings."""
    data = embedded(written(history))
    (heading,) = [(panel["title"], panel["unit"]) for panel in data["panels"] if panel["name"] == name]
    (readings,) = [line[3] for line in data["timeline"][0][0]["lines"] if line[:2] == [name, "cpu"]]
    return heading, readings


def test_a_cpus_fan_is_drawn(orch, tree):
    tree.write("sys/class/hwmon/hwmon1", {"fan1_label": "CPU Fan", "fan1_input": 1450})
    heading, readings = drawn(sampled(orch.store(), 3), "fan_rpm")
    assert heading == ("Fan", "RPM") and set(readings) == {1450}


def test_a_new_sensor_is_a_class_and_a_line_and_is_sampled_stored_thinned_and_drawn(orch, tree, request):
    voltage = series.Series("voltage_v", "Core voltage", "V", drawn=True, keeps_peak=True)

    class Voltmeter(host.Sensor):
        reads = 0

        def read(self, seconds, busy):
            self.reads += 1
            return {voltage: 2 if self.reads == 20 else sysfs.number("/sys/in0_input", 1000)}

    request.addfinalizer(lambda: (series.SERIES.pop(voltage), host.SENSORS.remove(Voltmeter)))
    tree.write("sys", {"in0_input": 1250})
    history = sampled(orch.store(), 60)
    heading, whole = drawn(history, "voltage_v")
    retention.thin(history.store, samples_days=1, logs_days=None, now=time.time())
    _, thinned = drawn(history, "voltage_v")
    assert heading == ("Core voltage", "V")
    assert len(thinned) < len(whole) / 2 and set(thinned) == set(whole) == {1.25, 2}
