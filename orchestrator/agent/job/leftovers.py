"""Ends what a trial leaves behind, and says what could not be ended.

A container belongs to its engine, and outlives the client that started it. The engine may be down or
hung, so the container's processes are found in /proc, by the scratch folder that is mounted in it.
"""

from __future__ import annotations

import contextlib
import os
import time

from ..protocol.record import Record
from . import processes

TRIAL_FILE = "trial.json"  # in the scratch folder. It is mounted too, so no container can start without it
_ENGINE_RESTART_SECONDS = 5


class Footprint(Record):
    """What a trial's processes and container are known by."""

    runtime: str
    container: str  # its name, if there is one
    scratch: str  # WORKDIR/runs/JOB/trials/CELL-RANK

    def inside(self, among: list[int] | None = None) -> list[int]:
        """The processes in its container. The workdir may have another path there, through a link."""
        return processes.mounting(os.sep + os.path.join(*self.scratch.split(os.sep)[-4:]), among)


class Remains(Record):
    """What is left of a trial after `remove`."""

    running: str | None = None  # what may still run, and the next step
    container: str | None = None  # why its container, running or not, is still there
    engine_was_down: bool = False  # at some try, and not merely slow


def remove(trial: Footprint, patient: bool = False) -> Remains:
    """Ends a trial that may be in any state. If `patient`, an engine gets the time to restart."""
    trial_file = os.path.join(trial.scratch, TRIAL_FILE)
    with contextlib.suppress(OSError):
        os.unlink(trial_file)  # a hung engine may yet act on a request to start the container
    remains = stop(trial, patient)
    if remains.container and not remains.running and os.path.exists(trial_file):
        remains.running = f"{remains.container}, and may yet start {trial.container}. Restart {trial.runtime}"
    return remains


def stop(trial: Footprint, patient: bool = False) -> Remains:
    """Ends a trial's processes and container, and leaves its files alone."""
    processes.kill_until_gone(trial.inside)
    remains = remove_container(trial, patient)
    mark = trial.scratch + os.sep
    if alive := processes.kill_until_gone(lambda: trial.inside() + processes.marked("ORCH_RESULT", mark)):
        remains.running = unkillable(alive, trial)
    return remains


def unkillable(pids: list[int], trial: Footprint) -> str:
    return (
        f"process {pids[0]} of the trial {trial.container} is still running, and cannot be killed. "
        "Have its owner end it, or restart the host"
    )


def remove_container(trial: Footprint, patient: bool) -> Remains:
    """Asks the engine, which is enough for a container that has ended."""
    from .. import runtimes  # which most native trials are spared
    from ..tools import ToolFailed

    remains, deadline = Remains(), time.monotonic() + patient * _ENGINE_RESTART_SECONDS
    while True:
        try:
            runtimes.get(trial.runtime).remove(trial.container)
            return remains
        except ToolFailed as error:
            remains.engine_was_down |= type(error) is runtimes.EngineDown
            if time.monotonic() >= deadline:
                return remains.replace(container=str(error))
        time.sleep(0.25)
