"""Building never overlaps a trial on its machine, and no host's trouble holds up another's environment."""

# ruff: noqa: F811

import contextlib
import fcntl
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.agent.lock import Holder, MachineLock
from orchestrator.environments.sharing import HOSTS_AT_ONCE, Shared
from orchestrator.environments.waiting import Waiter
from orchestrator.errors import Unreachable

from ..rig.building import await_line, building  # noqa: F401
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


@pytest.fixture
def machine(orch, monkeypatch):
    """The lock of this process, as a controller that no other test shares."""
    monkeypatch.setenv("ORCH_MACHINE_ID", f"test-{orch.id}-controller")
    return MachineLock()


def test_frozen_transfers_hold_up_neither_a_healthy_host_nor_a_benchmark(
    orch, site, sshd, machine, monkeypatch
):
    source = site.folder / "source"
    small_table(source, monkeypatch)
    make_wheel(source, "arrays", "2.0", files={"arrays/noise": random.Random(0).randbytes(4 << 20)})
    provisioner, frozen = site.provisioner(), []

    def deliver(name, relay=None):
        def say(text):
            if relay and text.startswith("shipping"):
                relay.freeze()
                frozen.append(name)

        env = {"ORCH_MACHINE_ID": f"test-{orch.id}-{name}"}
        host = site.host(name, env=env, wheels=str(source), runtime="native", port=(relay or sshd).port)
        link, _, plan = site.describe(host, provisioner=provisioner, requirements=[])
        return provisioner.deliver(link, host, plan, say)

    with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool, contextlib.ExitStack() as stack:
        relays = [stack.enter_context(Relay(sshd.port)) for _ in range(HOSTS_AT_ONCE)]
        stuck = [pool.submit(deliver, f"stuck{n}", relay) for n, relay in enumerate(relays)]
        until(lambda: len(frozen) == HOSTS_AT_ONCE)
        assert deliver("healthy").bytes_sent > 4 << 20
        os.close(until(lambda: machine.try_to_take(Holder()), what="the controller's machine to be free"))
        assert not any(transfer.done() for transfer in stuck)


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
