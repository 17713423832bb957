"""Building never overlaps a trial on its machine, and no host's trouble holds up another's environment."""

# ruff: noqa: F811

import contextlib
import fcntl
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from orchestrator.agent.cluster.allocation import ComputeNode
from orchestrator.agent.job import processes
from orchestrator.agent.lock import Holder
from orchestrator.agent.protocol.install import WheelRequest
from orchestrator.agent.protocol.probe import Probe
from orchestrator.environments.sharing import HOSTS_AT_ONCE, Shared
from orchestrator.environments.waiting import Waiter
from orchestrator.environments.wheelhouse import Wheelhouse
from orchestrator.errors import Unreachable

from ..rig.building import await_line, building, machine  # noqa: F401
from ..rig.provisioning import site  # noqa: F401
from ..rig.sshd import Relay
from ..rig.trials import Gate, stored
from ..rig.wait import until
from ..rig.wheels import make_wheel, small_table

RUN = ("run", "--workloads", "work", "--trials", 1)


@contextlib.contextmanager
def benchmark_on(orch, machine):
    gate = Gate(orch)
    run = orch.start("run", "--hosts", machine, "--trials", 1, "--", "./gate.sh")
    gate.await_start()
    try:
        yield
    finally:
        gate.open()
    assert run.wait() == 0


def test_a_build_waits_for_a_benchmark_as_a_job_does(orch, building):
    building.inventory(box=building.host("box", f"local: true, wheels: {building.wheels}"))
    building.open()
    with benchmark_on(orch, "box"):
        refused = orch(*RUN, "--wait", "0s", expect=3)
        assert "box is in use by another benchmark (user " in refused.stderr
        cancelled = orch.start(*RUN)
        await_line(cancelled, "waiting for another benchmark")
        cancelled.terminate()
        assert cancelled.wait() == 130
        patient = orch.start(*RUN)
        await_line(patient, "waiting for another benchmark")
        assert not list(orch.dir.glob("hosts/box/venvs/*")) + list(orch.dir.glob("hosts/box/wheels/*"))
    assert patient.wait() == 0
    assert [cell.status for cell in stored(orch)] == ["ok", "busy", "cancelled", "ok"]

    with contextlib.ExitStack() as stack:  # an environment that is there needs neither machine
        for path in orch.locks():
            fcntl.flock(stack.enter_context(path.open()), fcntl.LOCK_EX)
        assert "ready, 0 bytes sent" in orch("image", "ship", "--workloads", "work").stdout


def test_a_job_waits_for_a_build_and_is_busy_only_for_that_of_another_run(orch, sshd, building):
    orch.use(sshd)
    box = building.host("box", f"local: true, wheels: {building.wheels}")
    with Relay(sshd.port) as relay:
        # The twin has a `python:`, and so nothing to build. It gets there once the build has begun.
        building.inventory(
            box=box, twin=f"{{port: {relay.port}, connect_timeout: 300, {orch.host_keys('box')}}}"
        )
        relay.freeze()
        both = orch.start(*RUN, "--wait", "0s")
        building.await_import()
        relay.resume()
        await_line(both, "twin: waiting for this run's building of an environment")
        refused = orch(*RUN, "--hosts", "twin", "--wait", "0s", expect=3)
        assert "in use by the building of an environment (user " in refused.stderr
        building.open()
        assert both.wait() == 0, both.stderr.read()


def test_the_controller_fetches_nothing_while_its_own_machine_is_measured(orch, building):
    here = f"{{local: true, {orch.host_keys('controller')}}}"
    building.inventory(here=here, far=building.host("far", f"local: true, wheels: {building.wheels}"))
    building.open()
    with benchmark_on(orch, "here"):
        refused = orch(*RUN, "--hosts", "far", "--wait", "0s", expect=3)
        assert "the controller is in use by another benchmark" in refused.stderr
        assert not list(orch.dir.glob(".orch/cache/wheels/*"))
    assert orch(*RUN, "--wait", "0s").returncode == 0


def test_frozen_transfers_hold_up_neither_a_healthy_host_nor_a_benchmark(
    orch, site, sshd, machine, monkeypatch
):
    source = site.folder / "source"
    small_table(source, monkeypatch)
    for version in ("1.0", "2.0"):  # larger than SSH's window
        make_wheel(source, "arrays", version, files={"arrays/noise": random.Random(0).randbytes(4 << 20)})
    provisioner, frozen = site.provisioner(), []

    def deliver(name, relay=None):
        def say(text):
            if relay and text.startswith("shipping"):
                relay.freeze()
                frozen.append(name)

        env = {"ORCH_MACHINE_ID": f"test-{orch.id}-{name}"}
        keys = {"wheels": str(source), "runtime": "native", "connect_timeout": 200}
        host = site.host(name, env=env, port=(relay or sshd).port, **keys)
        link, _, plan = site.describe(host, provisioner=provisioner, requirements=[])
        return provisioner.deliver(link, host, plan, say)

    with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool, contextlib.ExitStack() as stack:
        relays = [stack.enter_context(Relay(sshd.port)) for _ in range(HOSTS_AT_ONCE)]
        stuck = [pool.submit(deliver, f"stuck{n}", relay) for n, relay in enumerate(relays)]
        until(lambda: len(frozen) == HOSTS_AT_ONCE)
        assert deliver("healthy").bytes_sent > 4 << 20
        benchmark = until(lambda: machine.try_to_take(Holder()), what="the controller's machine to be free")
        assert not any(transfer.done() for transfer in stuck)
        relays[0].resume()
        assert "a benchmark began on the controller" in str(stuck[0].exception())
        os.close(benchmark)
        relays[1].resume()
        assert stuck[1].result().bytes_sent > 4 << 20


def test_a_host_that_is_stopped_leaves_shared_work_to_the_others(machine):
    shared, started, go = Shared(), threading.Event(), threading.Event()

    def work():
        started.set()
        return go.wait()

    with pytest.raises(Unreachable, match="its cap"):
        shared.heavy_once("key", work, Waiter(print, must_stop=lambda: started.is_set() and "its cap"))
    assert machine.try_to_take(Holder()) is None
    go.set()
    assert shared.heavy_once("key", pytest.fail, Waiter(print)) is True


def test_an_index_that_hangs_holds_up_only_the_hosts_that_name_it(orch, building, machine, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": building.url,
        "PIP_TIMEOUT": "600",
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, value)
    make_wheel(building.wheels, "arrays", "2.0")
    shared, request = Shared(), WheelRequest("any", [["arrays==2.0"]])
    wheelhouse = Wheelhouse(orch.dir / "cache", shared)
    with ThreadPoolExecutor() as pool, contextlib.closing(shared.controller):
        stuck = pool.submit(wheelhouse.fetch, request, building.url, Waiter(print))
        until(building.asked.is_set)
        assert wheelhouse.fetch(request, str(building.wheels), Waiter(print)) == [
            ["any/arrays-2.0-py3-none-any.whl"]
        ]
        assert not stuck.done()
    assert "the building was stopped" in str(stuck.exception())


def test_a_lease_keeps_out_its_successor_until_its_silent_link_lets_it_lapse(orch, site, machine):
    host = site.host(env={"ORCH_MACHINE_ID": os.environ["ORCH_MACHINE_ID"]})
    first, second = site.link(host), site.link(host)
    assert first.begin_lease("run", "box", 600) is None
    assert second.begin_lease("run", "box", 600).building
    assert second.lease_obstacle("run", "other") is None
    first.end_lease()
    assert second.begin_lease("run", "box", 0) is None
    os.close(until(lambda: machine.try_to_take(Holder()), what="the lease to lapse"))


def test_a_slurm_job_waits_for_building_on_its_node_and_then_keeps_it_off(machine, monkeypatch):
    monkeypatch.setattr(processes, "adopt_orphans", lambda: None)
    locks, builder = [], Holder("one", "ann", os.getpid(), building=True)
    node = ComputeNode(None, SimpleNamespace(name="n1", probe=Probe(), cells=[]), locks)
    with contextlib.closing(machine.try_to_share(builder)):
        assert node.try_lock(Holder("two")) == builder
    assert node.try_lock(Holder("two")) is None
    assert machine.obstacle(builder) == Holder("two")
    assert node.try_lock(Holder("three")) is None, "between jobs, Slurm decides"
    os.close(*locks)
