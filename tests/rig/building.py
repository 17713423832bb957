"""Environments whose building stops at a chosen step until the test lets it go on."""

import functools
import http.server
import os
import sys
import threading
from pathlib import Path

import pytest

from orchestrator.agent.lock import MachineLock

from . import docker
from .trials import is_alive
from .wait import until
from .wheels import empty_cpu_flavour, make_wheel

# As torch, it is imported once to prove a new virtualenv. It leaves a child in a session of its own.
_HELD_IMPORT = """
import os, subprocess, time
if not os.path.exists({gate!r} + "/open"):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open({gate!r} + "/importing", "a") as file:
        print(os.getpid(), child.pid, file=file)
    while not os.path.exists({gate!r} + "/open"):
        time.sleep(0.05)
    child.kill()
"""


class Building:
    """The workload `work` needs a virtualenv. `.wheels` is a folder for it, and `.url` a page of links."""

    def __init__(self, orch):
        self._orch, self._gate = orch, orch.dir / "building"
        self._gate.mkdir()
        self.wheels = empty_cpu_flavour(orch.dir / "wheels")
        version = next(self.wheels.glob("torch-*")).name.split("-")[1]
        held = _HELD_IMPORT.format(gate=str(self._gate))
        make_wheel(self.wheels, "torch", version, files={"torch/__init__.py": held})
        self.asked, self._open = threading.Event(), threading.Event()
        building = self

        class Index(http.server.SimpleHTTPRequestHandler):
            def end_headers(self):
                building.asked.set()
                building._open.wait()
                self.send_header("Cache-Control", "max-age=600")
                super().end_headers()

            def log_message(self, *words):
                pass

        handler = functools.partial(Index, directory=self.wheels)
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self._server.handle_error = lambda *_: None  # its clients are killed
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        self.pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": self.url, "PIP_TIMEOUT": "600"}
        orch.env = {name: value for name, value in orch.env.items() if not name.startswith("PIP_")}
        orch.env.update(docker.NO_ENGINES, PIP_NO_INDEX="1", PIP_CONFIG_FILE=os.devnull, no_proxy="127.0.0.1")
        orch.env.update(ORCH_STORE=str(orch.dir / ".orch"))

    def host(self, machine, keys="", **env):
        """Inventory keys for a native host. Its `python3` is this one, which has pip."""
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        own = docker.host_keys(self._orch, machine, PATH=path, no_proxy="127.0.0.1", **env)
        return f"{{runtime: native, {own}, {keys}}}"

    def inventory(self, **hosts):
        listed = ", ".join(f"{name}: {keys}" for name, keys in hosts.items())
        self._orch.inventory(
            f"hosts: {{{listed}}}\nworkloads: {{work: {{command: 'true', requirements: []}}}}"
        )

    def await_import(self, count=1):
        """The ids of the process that is proving the virtualenv, and of its child."""
        path = self._gate / "importing"
        until(lambda: path.exists() and path.read_text().count("\n") >= count, what="the virtualenv's import")
        return [int(pid) for pid in path.read_text().splitlines()[count - 1].split()]

    def open(self):
        (self._gate / "open").touch()
        self._open.set()

    def close(self):
        self.open()
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def building(orch):
    made = Building(orch)
    yield made
    made.close()


@pytest.fixture
def machine(orch, monkeypatch):
    """The lock of this process, as a controller that no other test shares."""
    monkeypatch.setenv("ORCH_MACHINE_ID", f"test-{orch.id}-controller")
    return MachineLock()


def running(word):
    """The living processes with this in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if os.fsencode(word) in path.read_bytes() and is_alive(path.parent.name):
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def await_line(process, words):
    """Reads a running orch's progress up to a line with these words."""
    said = []
    for line in process.stderr:
        if words in line:
            return line
        said.append(line)
    raise AssertionError(f"orch ended without saying {words!r}: {''.join(said)}")
