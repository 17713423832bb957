"""Runs one command under a supervisor, and gathers what it prints, reports and does to the sensors."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import subprocess
import threading
import time
from dataclasses import dataclass
from typing import Any, Callable, Sequence

from .. import home, runtimes
from . import processes
from .events import EventFile, Events
from .output import Log, Scanner

_SUPERVISOR_PATIENCE_SECONDS = 100  # enough to remove a container


@dataclass
class Execution:
    ending: dict[str, Any]  # the supervisor's report; without "code" if there was none
    events: Events
    log: str
    match: str | None


def execute(
    launch: runtimes.Launch,
    timeout: float,
    pattern: str | None,
    should_stop: Callable[[], object],
    watch: Callable[[int], None],
    locks: Sequence[int],
) -> Execution:
    """The supervisor inherits `locks`, so they are held until the command's last process is gone."""
    runtime = runtimes.get(launch.environment.runtime)
    argv, env = runtime.command(launch)
    order = {"argv": argv, "env": env, "cwd": launch.cwd, "timeout": timeout}
    order.update(runtime=runtime.name, name=launch.name)
    events = EventFile(launch.env["ORCH_RESULT"])
    reports, their_end = os.pipe()
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = home.command_for("job.supervisor", str(their_end))
    supervisor: Any = subprocess.Popen(command, pass_fds=[their_end, *locks], start_new_session=True, **pipes)
    os.close(their_end)
    with contextlib.suppress(BrokenPipeError):
        supervisor.stdin.write(json.dumps(order).encode() + b"\n")
        supervisor.stdin.flush()

    log = Log()
    scanners = {stream.fileno(): Scanner(pattern) for stream in (supervisor.stdout, supervisor.stderr)}
    ending: dict[str, Any] = {}
    over = threading.Event()

    def take(descriptor: int) -> bool:
        data = os.read(descriptor, 1 << 16)
        if descriptor != reports:
            log.add(data)
            scanners[descriptor].add(data)
            return bool(data)
        for report in map(json.loads, data.splitlines()):
            ending.update(report)
            if "pid" in report:
                finding = (runtime, launch.name, report["pid"], watch, over)
                threading.Thread(target=_watch_main_process, args=finding, daemon=True).start()
        if not data:
            over.set()
        return bool(data)

    give_up = time.monotonic() + timeout + _SUPERVISOR_PATIENCE_SECONDS
    with selectors.DefaultSelector() as selector:
        for descriptor in (reports, *scanners, *filter(None, [events.changes])):
            selector.register(descriptor, selectors.EVENT_READ)
        while not over.is_set() and time.monotonic() < give_up:
            ready = [key.fd for key, _ in selector.select(0.25 if events.changes else 0.01)]
            if not events.changes or events.changes in ready:
                events.mark()
            for descriptor in ready:
                if descriptor != events.changes and not take(descriptor):
                    selector.unregister(descriptor)
            if not supervisor.stdin.closed and should_stop():
                with contextlib.suppress(BrokenPipeError):
                    supervisor.stdin.close()
                give_up = min(give_up, time.monotonic() + _SUPERVISOR_PATIENCE_SECONDS)
    over.set()
    supervisor.kill()
    supervisor.wait()
    if "code" not in ending and "unstartable" not in ending:
        if "pid" in ending:
            processes.signal_group(ending["pid"], 9)
        remove_leftovers(runtime.name, launch.name, launch.env["ORCH_RESULT"])
        processes.kill_children_without(home.WORKDIR_VARIABLE)
    for descriptor in scanners:
        os.set_blocking(descriptor, False)
        with contextlib.suppress(BlockingIOError):
            all(take(descriptor) for _ in range(64))  # what is left in the pipe
    for stream in (supervisor.stdin, supervisor.stdout, supervisor.stderr):
        with contextlib.suppress(BrokenPipeError):
            stream.close()
    os.close(reports)
    matches = [match for match in (scanner.last_match() for scanner in scanners.values()) if match]
    return Execution(ending, events.finish(), log.text(), matches[0] if matches else None)


def remove_leftovers(runtime: str, name: str, result_path: str) -> None:
    """For when the supervisor itself was killed."""
    runtimes.get(runtime).remove(name)
    processes.kill_marked("ORCH_RESULT", result_path)


def _watch_main_process(
    runtime: runtimes.Runtime, name: str, pid: int, watch: Callable[[int], None], over: threading.Event
) -> None:
    if type(runtime).main_pid is runtimes.Runtime.main_pid:
        watch(pid)
        return
    pause = 0.4
    while not over.wait(pause):
        inside = runtime.main_pid(name)
        if inside:
            watch(inside)
            return
        pause *= 1.5
