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
            tried = [(trial, leftovers.remove(trial).running) for trial in self._survivors]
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


def _is_trial(trial: Footprint) -> bool:
    """Anyone can write to the lock file, so an entry must not lead to anything but a trial."""
    place = re.fullmatch(r"/[^\0]*/runs/([\w-]+)/trials/(\d+)-\d+", trial.scratch)
    known = any(runtime.name == trial.runtime for runtime in runtimes.ALL)
    return known and place is not None and trial.container == f"orch-{place[1]}-{place[2]}"
