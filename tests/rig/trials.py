"""Workloads whose trials the test can hold up, count and find."""

import contextlib
import os
from pathlib import Path

from .wait import until


class Gate:
    """A script that notes each start, waits until the gate is open, and notes each end."""

    def __init__(self, orch):
        self.dir = orch.dir / "gate"
        self.dir.mkdir()
        (orch.dir / "gate.sh").write_text(
            f"""#!/bin/sh
            echo $$ >> '{self.dir}/started'
            env -i setsid sh -c 'echo $$ >> "$0/strays"; exec sleep 600' '{self.dir}' &
            until [ -e '{self.dir}/open' ] || [ "$1" = pass ]; do sleep 0.05; done
            echo $$ >> '{self.dir}/ended'
            """
        )

    def pids(self, kind):
        path = self.dir / kind
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def await_start(self, count=1):
        until(lambda: len(self.pids("started")) >= count and self.pids("strays"), what="a trial to start")
        return self.pids("started")[-1]

    def open(self):
        (self.dir / "open").touch()

    def survivors(self):
        return [pid for pid in self.pids("started") + self.pids("strays") if is_alive(pid)]


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_alive(pid):
    try:
        return _stat(pid)[0] != "Z"
    except OSError:
        return False


def parent_of(pid):
    return int(_stat(pid)[1])


def processes_of(folder):
    """The command line of everything that was started for a host whose workdir is under `folder`."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if f"ORCH_WORKDIR={folder}/".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                found[int(pid)] = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace")
    return found


def assert_nothing_left(orch):
    until(lambda: not processes_of(orch.dir), 30, f"these to end: {processes_of(orch.dir)}")
    assert not list(orch.dir.glob("hosts/*/runs/*"))


def stored(orch):
    """The cells, read directly: quicker than an export."""
    store = orch.store()
    cells = store.cells()
    store.load_traces(cells)
    store.close()
    return cells
