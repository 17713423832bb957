"""Building with an odd lock file, a download that is cut short, or a box that is billed while it waits."""

# ruff: noqa: F811

import contextlib
import errno
import fcntl
import functools
import http.server
import os
import sys
import threading
from pathlib import Path

import pytest

from orchestrator.agent import tools
from orchestrator.agent.errors import AgentError
from orchestrator.agent.install import lease, wheels
from orchestrator.agent.lock import Holder, Share
from orchestrator.agent.protocol.install import WheelRequest
from orchestrator.agent.reaper import Reaper
from orchestrator.environments import waiting
from orchestrator.environments.sharing import Shared
from orchestrator.errors import Unreachable

from ..rig.building import machine  # noqa: F401
from ..rig.wait import until
from ..rig.wheels import make_wheel

BUILDER = Holder("run", "ann", os.getpid(), building=True, host="box")


def test_a_builder_is_named_in_the_short_file_that_the_release_left(machine):
    Path(machine.path).write_text('{"run": "old", "user": "bob", "pid": 1}')
    with contextlib.closing(machine.try_to_share(BUILDER)):
        assert machine.holder() == BUILDER


def test_two_builders_that_find_the_file_empty_do_not_wait_for_themselves(machine, monkeypatch):
    first = machine.try_to_share(BUILDER.replace(host="twin"))
    with monkeypatch.context() as patch:  # the second looked before the first wrote
        fstat = os.fstat
        patch.setattr(os, "fstat", lambda file: os.stat_result((*fstat(file)[:6], 0, 0, 0, 0)))
        second = machine.try_to_share(BUILDER)
    first.close()
    second.close()
    assert machine.obstacle(BUILDER) is None


def test_a_builder_goes_on_where_files_cannot_be_locked(machine, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert isinstance(machine.try_to_share(BUILDER), Share)


def test_a_lease_that_fails_to_begin_holds_nothing(machine, monkeypatch):
    monkeypatch.setattr("orchestrator.agent.home.command_for", lambda *_: ["false"])
    with pytest.raises(AgentError, match="cannot start a second process"):
        lease.begin("run", "box", 600)
    job = machine.try_to_take(Holder())
    assert job is not None
    os.close(job)


def test_a_builder_is_named_until_it_has_let_go(machine, monkeypatch):
    os.close(machine.try_to_take(Holder("earlier")))
    close, named = Reaper.close, []
    monkeypatch.setattr(Reaper, "close", lambda reaper: (close(reaper), named.append(machine.holder().run)))
    with Shared("run").controller.working():
        pass
    assert named == ["run"]


def test_the_reaper_forgets_a_program_that_ended_while_its_feed_waits():
    reaper = Reaper()

    def feed():
        until(lambda: not reaper._leftovers, 30, "the program's id to be forgotten")
        yield b""

    with reaper.in_charge():
        assert tools.output_of(["echo", "done"], feed=feed()) == "done\n"


@pytest.mark.parametrize("rented", [True, False])
def test_only_a_rented_box_gives_up_on_its_own_runs_benchmark(machine, monkeypatch, rented):
    monkeypatch.setattr(waiting, "DEFAULT_WAIT", 0)
    monkeypatch.setattr(waiting, "POLL_SECONDS", 0.001)
    said, stops = [], iter([None, None, "cancelled"])
    waiter = waiting.Waiter(said.append, 0, stops.__next__, rented)
    with open(machine.try_to_take(Holder("run"))), pytest.raises(waiting.Busy if rented else Unreachable):
        Shared("run").heavy_once("key", pytest.fail, waiter)
    assert said == ["waiting for this run's benchmark on the controller"]


def test_a_host_that_waits_for_its_own_run_waits_for_another_name_of_its_machine(monkeypatch):
    monkeypatch.setattr(waiting, "POLL_SECONDS", 0)
    said, obstacles = [], iter([("hpc-n1", Holder("run")), None])
    waiting.Waiter(said.append).until_free("run", obstacles.__next__)
    assert said == ["waiting for another host of this run that is the same machine"]


@pytest.fixture
def index(tmp_path, monkeypatch):
    """pip's only index, which has `.folder` as its pages and lists the wheels `.sent`."""

    class Pages(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            if self.path.endswith(".whl"):
                server.sent.append(os.path.basename(self.path).split("-")[0])

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Pages, directory=tmp_path))
    server.folder, server.sent = tmp_path, []
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("no_proxy", "*")
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def test_no_large_wheel_is_downloaded_twice(index, tmp_path):
    request = WheelRequest("any", [[], ["blas==1.0", "tensors==1.0"]], requirements=["extra"])
    fetch = functools.partial(wheels.fetch, request, tmp_path / "wheels", sys.executable, None)
    make_wheel(index.folder / "blas", "blas", "1.0")
    with pytest.raises(AgentError, match="tensors"):
        fetch()
    assert [path.name for path in tmp_path.glob("wheels/any/*")] == ["blas-1.0-py3-none-any.whl"]

    make_wheel(tmp_path / "wheels/any", "tensors", "1.0", needs=["blas"])
    make_wheel(index.folder / "extra", "extra", "1.0", needs=["tensors"])
    pinned, own = fetch()
    assert index.sent == ["blas", "extra"]
    assert (len(pinned), len(own)) == (2, 1)
    assert not [path for path in tmp_path.glob("wheels/*/*") if path.is_symlink()]
