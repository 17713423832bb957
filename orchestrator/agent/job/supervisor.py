"""The parent of one trial: times it, holds its deadline, and leaves nothing of it behind.

It is a process of its own, so that this holds when the agent is killed. It reads its order as a line
of JSON, stops the trial when its input ends, and reports on the descriptor named by its argument.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from . import processes

_GRACE_SECONDS = 2


class Supervisor:
    def __init__(self, reports: int) -> None:
        self._reports = reports
        self._wake = threading.Event()
        self._ending: dict[str, Any] = {}

    def run(self, order: dict[str, Any]) -> None:
        processes.adopt_orphans()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: threading.Thread(target=self._wake.set).start())
        kills_before = _oom_kills()
        started, clock = time.time(), time.monotonic()
        try:
            child = subprocess.Popen(
                order["argv"],
                env=order["env"],
                cwd=order["cwd"],
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            self._report(unstartable=f"{order['argv'][0]}: {error.strerror}")
            return
        self._report(pid=child.pid)
        reaper = threading.Thread(target=self._reap, args=(child.pid,), daemon=True)
        reaper.start()
        threading.Thread(target=self._watch_input, daemon=True).start()

        timed_out = not self._wake.wait(order["timeout"])
        stopped = not self._ending
        left_running = not stopped and processes.children_linger()
        for number in (signal.SIGTERM, signal.SIGKILL):
            processes.signal_group(child.pid, number)
            reaper.join(_GRACE_SECONDS)
        ending = {"code": -signal.SIGKILL, "clock": time.monotonic(), **self._ending}
        killed = ending["code"] in (-signal.SIGKILL, 128 + signal.SIGKILL)
        out_of_memory = killed and not stopped and _oom_kills() > kills_before
        if order["runtime"] != "native":
            from .. import runtimes

            runtime = runtimes.get(order["runtime"])
            out_of_memory = out_of_memory or (killed and runtime.was_oom_killed(order["name"]))
            runtime.remove(order["name"])
        processes.kill_children()
        self._report(
            code=ending["code"],
            started=started,
            seconds=ending["clock"] - clock,
            timed_out=timed_out,
            stopped=stopped,
            left_running=left_running,
            out_of_memory=out_of_memory,
        )

    def _reap(self, child: int) -> None:
        pid = status = 0
        while pid != child:
            pid, status = os.wait()
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        self._ending = {"code": code, "clock": time.monotonic()}
        self._wake.set()

    def _watch_input(self) -> None:
        os.read(0, 1)
        self._wake.set()

    def _report(self, **facts: Any) -> None:
        with contextlib.suppress(OSError):
            os.write(self._reports, json.dumps(facts).encode() + b"\n")


def _oom_kills() -> int:
    with contextlib.suppress(OSError), open("/proc/vmstat") as file:
        return sum(int(line.split()[1]) for line in file if line.startswith("oom_kill "))
    return 0


def main() -> None:
    line = sys.stdin.readline()
    if line.endswith("\n"):
        Supervisor(int(sys.argv[1])).run(json.loads(line))
