"""The parent of one trial: times it, holds its deadline, and leaves nothing of it behind.

It is a process of its own, so that this holds when the agent is killed. It reads a Command as a line
of JSON, stops the trial when its input ends, and writes Reports to the descriptor named by its argument.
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

from ..protocol.record import Record
from . import leftovers, processes
from .leftovers import Footprint, Remains

_GRACE_SECONDS = 2


class Command(Record):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    timeout: float
    trial: Footprint
    is_client: bool  # of an engine, whose container may outlive it


class Exit(Record):
    code: int  # negative for a signal
    started: float
    seconds: float
    ended: float  # by the monotonic clock
    timed_out: bool
    stopped: bool
    left_running: bool
    out_of_memory: bool
    cut_off: bool  # a client ended before its container
    remains: Remains


class Report(Record):
    """All that is known of the command so far."""

    unstartable: str | None = None  # the program, and why
    pid: int | None = None
    exit: Exit | None = None


class Supervisor:
    def __init__(self, reports: int) -> None:
        self._reports = reports
        self._wake = threading.Event()
        self._reaped: tuple[int, float] | None = None  # the exit code, and when

    def run(self, command: Command) -> None:
        processes.adopt_orphans()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: threading.Thread(target=self._wake.set).start())
        kills_before = _oom_kills()
        started, clock = time.time(), time.monotonic()
        try:
            child = subprocess.Popen(
                command.argv,
                env=command.env,
                cwd=command.cwd,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            self._report(Report(unstartable=f"{command.argv[0]}: {error.strerror}"))
            return
        self._report(Report(pid=child.pid))
        reaper = threading.Thread(target=self._reap, args=(child.pid,), daemon=True)
        reaper.start()
        threading.Thread(target=self._watch_input, daemon=True).start()

        timed_out = not self._wake.wait(command.timeout)
        stopped = not self._reaped
        left_running = not stopped and processes.children_linger()
        for number in (signal.SIGTERM, signal.SIGKILL):
            processes.signal_group(child.pid, number)
            reaper.join(_GRACE_SECONDS)
        code, ended = self._reaped or (-signal.SIGKILL, time.monotonic())
        killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
        out_of_memory = killed and not stopped and _oom_kills() > kills_before
        cut_off, remains = False, Remains()
        if command.is_client:
            from .. import runtimes  # which most trials are spared

            trial = command.trial
            cut_off = not stopped and bool(trial.inside(processes.with_other_mounts()))
            if code == 128 + signal.SIGKILL and not (stopped or cut_off or out_of_memory):
                out_of_memory = runtimes.get(trial.runtime).was_oom_killed(trial.container)
            remove = leftovers.remove if code or stopped or cut_off else leftovers.remove_container
            remains = remove(trial, patient=True)
        if survivors := processes.kill_children():
            remains.running = leftovers.unkillable(survivors, command.trial)
        seconds = ended - clock
        ending = Exit(
            code, started, seconds, ended, timed_out, stopped, left_running, out_of_memory, cut_off, remains
        )
        self._report(Report(pid=child.pid, exit=ending))

    def _reap(self, child: int) -> None:
        pid = status = 0
        while pid != child:
            pid, status = os.wait()
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        self._reaped = code, time.monotonic()
        self._wake.set()

    def _watch_input(self) -> None:
        os.read(0, 1)
        self._wake.set()

    def _report(self, report: Report) -> None:
        with contextlib.suppress(OSError):
            os.write(self._reports, json.dumps(report.to_json()).encode() + b"\n")


def _oom_kills() -> int:
    with contextlib.suppress(OSError), open("/proc/vmstat") as file:
        return sum(int(line.split()[1]) for line in file if line.startswith("oom_kill "))
    return 0


def main() -> None:
    line = sys.stdin.readline()
    if line.endswith("\n"):
        Supervisor(int(sys.argv[1])).run(Command.parse(json.loads(line)))
