"""A host's whole plan, run detached under the machine lock. All that happens goes to the journal."""

from __future__ import annotations

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import launching, outcome, stats
from .errors import AgentError, describe
from .execution import Execution, execute
from .folder import JobFolder, remove_tree
from .journal import Journal
from .lock import MachineLock, boot_id
from .sensors import Sampler


class Stop(Exception):
    """Ends the job. Cells without enough trials get this status and reason."""

    def __init__(self, status: str, reason: str) -> None:
        self.status, self.reason = status, reason


class CellState:
    def __init__(self, cell: dict[str, Any]) -> None:
        self.cell = cell
        self.values: list[float] = []
        self.seconds = 0.0
        self.carry: Any = None  # what its first trial chose, for the later ones
        self.ended = False


class Job:
    def __init__(self, folder: JobFolder, locks: list[int]) -> None:
        self.folder = folder
        self.journal = Journal(folder.journal)
        self.plan = folder.read_job()
        self.probe = self.plan["probe"]
        self.locks = locks
        # The cells of a turn run at the same time: one cell, or one per card under --device together.
        self.turns = [[CellState(cell) for cell in turn] for turn in self.plan["turns"]]
        self._setups: dict[str, str | None] = {}
        self._deadline: float | None = None
        self._signal: int | None = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: setattr(self, "_signal", number))
        self.journal.append("begin", pid=os.getpid(), boot=boot_id())
        try:
            self._take_machine()
            if self.plan["max_time"]:
                self._deadline = time.monotonic() + self.plan["max_time"]
            with Sampler(self.probe) as self.sampler:
                # Rounds, so that drift hits all cells alike.
                while turns := [turn for turn in self.turns if not all(state.ended for state in turn)]:
                    for turn in turns:
                        self._take_turn([state for state in turn if not state.ended])
        except Exception as error:
            self._end_early(error if isinstance(error, Stop) else Stop("failed", describe(error)))
        self.journal.append("end")

    def _take_machine(self) -> None:
        lock, waited, announced = MachineLock(), 0.0, None
        us = {"run": self.plan["run"], "user": os.environ.get("USER"), "pid": os.getpid()}
        while not lock.try_to_take(us):
            holder = lock.holder()
            sibling = holder.get("run") == self.plan["run"]
            who = f"another benchmark (user {holder.get('user')}, process {holder.get('pid')})"
            who = "another host of this run that is the same machine" if sibling else who
            if waited > self.plan["wait"]:
                raise Stop("busy", f"the machine is in use by {who}. Try later, or allow more with --wait")
            if who != announced:
                self.journal.append("state", text=f"waiting for {who}")
            announced = who
            self._pause(0.2)
            waited += 0 if sibling else 0.2
        self.locks.append(lock.descriptor or 0)
        if announced:  # free memory, for one, has changed since
            from .probe import collect

            self.probe = {**self.probe, "memory": collect()["memory"]}
        if self.plan["skip_busy"]:
            with Sampler(self.probe) as sampler:
                wanted = {index for turn in self.plan["turns"] for cell in turn for index in cell["gpus"]}
                use = sampler.others_busy([self.probe["gpus"][index] for index in sorted(wanted)])
            if use:
                raise Stop("busy", f"the machine is in use: {use}")

    def _take_turn(self, turn: list[CellState]) -> None:
        turn = [state for state in turn if self._set_up(state)]
        if not turn:
            return
        if self.plan["cool_down"]:
            self.journal.append("state", text=f"cooling down for {self.plan['cool_down']:g} s")
        self._pause(self.plan["cool_down"] or 0)
        self.journal.check_space()
        self.journal.append("running", cell=turn[0].cell["id"], number=len(turn[0].values) + 1)
        with ThreadPoolExecutor(len(turn)) as pool:
            running = [pool.submit(self._trial, state, [i, len(turn)]) for i, state in enumerate(turn)]
            for state, trial in zip(turn, running):
                self._record(state, trial.result())
        # Cards that run together go on together, or the last ones would be measured alone.
        going = [state for state in turn if not state.ended]
        if all(map(self._has_enough, going)):
            for state in going:
                self._end(state, "ok", None)

    def _set_up(self, state: CellState) -> bool:
        cell = state.cell
        if not cell["setup"]:
            return True
        key = repr((cell["workload"], cell["environment"]))
        if key not in self._setups:
            self.journal.append("state", text=f"setting up {cell['workload']}")
            try:
                execution = self._execute(state, cell["setup"], [0, 1], lambda pid: None)
                self._pause(0)
                fault = outcome.failure(execution, cell["timeout"])
                self._setups[key] = fault and f"{fault[1]}\n{execution.log[-1000:]}".strip()
            except (AgentError, OSError) as error:
                self._setups[key] = describe(error)
        if self._setups[key]:
            self._end(state, "failed", f"its setup failed: {self._setups[key]}")
        return not state.ended

    def _trial(self, state: CellState, share: list[int]) -> dict[str, Any]:
        recording = self.sampler.begin()
        try:
            execution = self._execute(state, state.cell["argv"], share, recording.watch)
        except (AgentError, OSError) as error:
            return {"status": "failed", "reason": describe(error)}
        finally:
            samples = recording.end()
        state.carry = execution.events.last_word.get("carry", state.carry)
        trace = {"steps": execution.events.steps(), "samples": samples, "log": execution.log}
        return {**outcome.judge(execution, state.cell), "trace": trace}

    def _execute(self, state: CellState, argv: list[str], share: list[int], watch: Any) -> Execution:
        cell = state.cell
        facts = {"quick": self.plan["quick"], "hpl": self.plan["hpl"], "carry": state.carry, "share": share}
        try:
            launch = launching.prepare(self.folder, cell, argv, self.probe, nodes=None, **facts)
            pattern = cell["metric"]["pattern"]
            return execute(launch, cell["timeout"], pattern, self._why_stop, watch, self.locks)
        finally:
            remove_tree(self.folder.scratch(cell["id"]))

    def _record(self, state: CellState, trial: dict[str, Any]) -> None:
        stop = self._why_stop() if trial["status"] == "cancelled" else None
        if trial["status"] == "cancelled":
            trial["reason"] = stop.reason if stop else "something outside orch stopped the trial"
            trial["status"] = stop.status if stop else "failed"
        self.journal.append("trial", cell=state.cell["id"], number=len(state.values) + 1, **trial)
        if trial["status"] == "ok":
            state.values.append(trial["value"])
            state.seconds += trial["seconds"]
        elif not stop:
            self._end(state, trial["status"], trial["reason"])
        else:
            self._end_cell_early(state, stop)

    def _has_enough(self, state: CellState) -> bool:
        if self.plan["trials"]:
            return len(state.values) >= self.plan["trials"]
        return stats.has_enough(state.values, state.seconds)

    def _end(self, state: CellState, status: str, reason: str | None) -> None:
        state.ended = True
        self.journal.append("cell", cell=state.cell["id"], status=status, reason=reason)

    def _end_early(self, stop: Stop) -> None:
        for state in (state for turn in self.turns for state in turn if not state.ended):
            self._end_cell_early(state, stop)

    def _end_cell_early(self, state: CellState, stop: Stop) -> None:
        done, needed = len(state.values), self.plan["trials"] or stats.MIN_TRIALS
        if done >= needed:
            self._end(state, "ok", None)
        else:
            self._end(state, stop.status, stop.reason + f" (after {done} of {needed} trials)" * bool(done))

    def _why_stop(self) -> Stop | None:
        if os.path.exists(self.folder.cancel):
            with open(self.folder.cancel) as file:
                return Stop("cancelled", file.read() or "cancelled")
        if self._signal:
            name = signal.Signals(self._signal).name
            return Stop("failed", f"the agent got {name}: the host shut down, or someone stopped it")
        if self._deadline and time.monotonic() > self._deadline:
            return Stop("cancelled", f"--max-time of {self.plan['max_time']:g} s was reached")
        return None

    def _pause(self, seconds: float) -> None:
        """Raises Stop if the job has to end, now or meanwhile."""
        end = time.monotonic() + seconds
        while True:
            stop = self._why_stop()
            if stop:
                raise stop
            if time.monotonic() >= end:
                return
            time.sleep(max(0, min(0.2, end - time.monotonic())))


def main() -> None:
    name, alive = sys.argv[1:]
    Job(JobFolder(name), [int(alive)]).run()
