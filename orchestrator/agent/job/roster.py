"""The trials that may be running on this machine, kept in its lock file.

The lock dies with its holder, but a trial may not. Whoever takes the lock next, from any account or
workdir, reads here what it must end before it measures.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading

from .. import runtimes
from ..lock import TRIALS
from . import leftovers
from .folder import runs_folder
from .leftovers import Footprint, Remains


class Roster:
    def __init__(self) -> None:
        self._lock: int | None = None  # none under Slurm
        self._guard = threading.Lock()  # the trials of a turn run in threads
        self._running: list[Footprint] = []
        self._survivors: list[Footprint] = []  # their supervisors are gone

    def take_over(self, lock: int) -> None:
        self._lock = lock
        for line in os.pread(lock, len(TRIALS), TRIALS.start).splitlines():
            with contextlib.suppress(ValueError, RecursionError):
                if _is_trial(trial := Footprint.parse(json.loads(line))):
                    self._survivors.append(trial)

    def end_survivors(self) -> str | None:
        """Says what may still run, and the next step. None if the machine is free of earlier trials."""
        with self._guard:
            tried = [(trial, _end(trial)) for trial in self._survivors]
            self._survivors = [trial for trial, running in tried if running]
            self._save()
        return next((running for _, running in tried if running), None)

    def begin(self, trial: Footprint) -> None:
        with self._guard:
            self._running.append(trial)
            self._save()

    def end(self, trial: Footprint, remains: Remains) -> None:
        with self._guard:
            self._running.remove(trial)
            if remains.running:
                self._survivors.append(trial)
            self._save()

    def _save(self) -> None:
        lines = "".join(json.dumps(trial.to_json()) + "\n" for trial in self._survivors + self._running)
        if self._lock is not None:
            with contextlib.suppress(OSError):
                os.pwrite(self._lock, lines.encode().ljust(len(TRIALS))[: len(TRIALS)], TRIALS.start)


def _end(trial: Footprint) -> str | None:
    """No file outside our workdir is touched: its path may lead through a link, or to a disk that hangs."""
    ours = trial.scratch.rsplit(os.sep, 3)[0] == runs_folder()
    return (leftovers.remove if ours else leftovers.stop)(trial).running


def _is_trial(trial: Footprint) -> bool:
    """Anyone can write to the lock file, so an entry must not lead to anything but a trial.

    A job's name must have its exact form, as Compose also names containers like `orch-db-1`.
    """
    os.fsencode(trial.scratch)  # a ValueError for text that is no path
    place = re.fullmatch(r"[^\0]*/runs/([0-9a-f]{16}-[0-9a-f]{8})/trials/([0-9]+)-[0-9]+", trial.scratch)
    known = any(runtime.name == trial.runtime for runtime in runtimes.ALL)
    return known and place is not None and trial.container == f"orch-{place[1]}-{place[2]}"
