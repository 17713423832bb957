"""A host's whole plan, run detached under the machine lock. All that happens goes to the journal."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import stats
from ..errors import AgentError, describe
from ..files import write_atomically
from ..lock import boot_id
from .folder import JobFolder
from .journal import Journal
from .node import Node


class Stop(Exception):
    """Ends the job. Cells without enough trials get this status, or are left to Slurm's word if None."""

    def __init__(self, status: str | None, reason: str) -> None:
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
        self._folder = folder
        self._journal = Journal(folder.journal)
        self._plan = plan = folder.read_job()
        if plan["slurm"]:
            plan["name"] = os.environ["SLURMD_NODENAME"]
        self._node = Node(folder, plan, locks)
        self._followers: list[Any] = []
        # The cells of a turn run at the same time: one cell, or one per card under --device together.
        self._turns = [[CellState(cell) for cell in turn] for turn in plan["turns"]]
        self._deadline: float | None = None
        self._signal: int | None = None
        self._resumed = False  # after Slurm had suspended the job for another

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _: setattr(self, "_signal", number))
        threading.Thread(target=self._folder.pulse, daemon=True).start()
        if self._plan["slurm"]:
            signal.signal(signal.SIGCONT, lambda *_: setattr(self, "_resumed", True))
        self._journal.append("begin", pid=os.getpid(), boot=boot_id())
        try:
            self._take_machines()
            if self._plan["max_time"]:
                self._deadline = time.monotonic() + self._plan["max_time"]
            # Rounds, so that drift hits all cells alike.
            while turns := [turn for turn in self._turns if not all(state.ended for state in turn)]:
                for turn in turns:
                    self._take_turn([state for state in turn if not state.ended])
        except Exception as error:
            stop = error if isinstance(error, Stop) else Stop("failed", describe(error))
            for state in (state for turn in self._turns for state in turn if not state.ended):
                self._end_early(state, stop)
        for node in (self._node, *self._followers):
            node.close()
        if all(state.ended for turn in self._turns for state in turn):
            self._journal.append("end")

    def _take_machines(self) -> None:
        if self._plan["nodes"] > 1:
            from ..cluster import leader

            self._followers = leader.gather(self._folder, self._plan, self._journal, self._pause)
        nodes = [self._node, *self._followers]
        if not self._plan["slurm"]:  # an exclusive allocation is a lock already
            if len({node.identity for node in nodes}) < len(nodes):
                raise AgentError("two hosts of the group are one machine. Leave one of them out")
            # Every job locks in the same order, so two groups cannot wait for each other.
            for node in sorted(nodes, key=lambda node: node.identity):
                self._lock(node)
        for node in nodes:
            if use := node.open():
                raise Stop("busy", f"{node.name} is in use: {use}")
        if self._plan["slurm"]:
            self._journal.append("probe", probe=self._node.probe)
            write_atomically(self._plan["probe_cache"], json.dumps(self._node.probe).encode())

    def _lock(self, node: Any) -> None:
        us = {"run": self._plan["run"], "user": os.environ.get("USER"), "pid": os.getpid()}
        deadline, announced = time.monotonic() + self._plan["wait"], None
        while (holder := node.try_lock(us)) is not None:
            who = f"another benchmark (user {holder.get('user')}, process {holder.get('pid')})"
            if holder.get("run") == us["run"]:  # taking turns with ourselves is not a busy machine
                who = "another host of this run that is the same machine"
                deadline = time.monotonic() + self._plan["wait"]
            elif announced and time.monotonic() > deadline:
                raise Stop("busy", f"{node.name} is in use by {who}. Try later, or allow more with --wait")
            if who != announced:
                self._journal.append("state", text=f"waiting for {who}")
            announced = who
            self._pause(0.2)

    def _take_turn(self, turn: list[CellState]) -> None:
        turn = [state for state in turn if self._set_up(state)]
        if not turn:
            return
        if self._plan["cool_down"]:
            self._journal.append("state", text=f"cooling down for {self._plan['cool_down']:g} s")
        self._pause(self._plan["cool_down"] or 0)
        self._journal.check_space()
        self._journal.append("running", cell=turn[0].cell["id"], number=len(turn[0].values) + 1)
        self._resumed = False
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
        if state.cell["setup"] and not state.values:
            self._journal.append("state", text=f"setting up {state.cell['workload']}")
            fault = self._node.set_up(state.cell["id"], self._why_stop)
            self._pause(0)
            if fault:
                self._end(state, "failed", f"its setup failed: {fault}")
        return not state.ended

    def _trial(self, state: CellState, share: list[int]) -> dict[str, Any]:
        cell, facts = state.cell, {"carry": state.carry, "share": share}
        if cell["nodes"] == 1:
            return self._node.trial(cell["id"], facts, self._why_stop)
        from ..cluster import leader

        return leader.trial(self._node, self._followers[: cell["nodes"] - 1], cell, facts, self._why_stop)

    def _record(self, state: CellState, trial: dict[str, Any]) -> None:
        state.carry = trial.pop("carry", None) or state.carry
        if trial["status"] in ("failed", "cancelled") and self._plan["slurm"] and not self._why_stop():
            time.sleep(2)  # Slurm signals a job's processes one by one, and perhaps the trial first
        if self._resumed and not self._signal:
            self._journal.append("state", text="repeating the trial during which Slurm suspended the job")
            return
        interrupted = trial["status"] == "cancelled" or (trial["status"] == "failed" and self._signal)
        stop = self._why_stop() if interrupted else None
        if stop:
            trial.update(status=stop.status or "cancelled", reason=stop.reason)
        elif interrupted:
            trial.update(status="failed", reason="something outside orch stopped the trial")
        self._journal.append("trial", cell=state.cell["id"], number=len(state.values) + 1, **trial)
        if trial["status"] == "ok":
            state.values.append(trial["value"])
            state.seconds += trial["seconds"]
        elif not stop:
            self._end(state, trial["status"], trial["reason"])
        else:
            self._end_early(state, stop)

    def _has_enough(self, state: CellState) -> bool:
        if self._plan["trials"]:
            return len(state.values) >= self._plan["trials"]
        return stats.has_enough(state.values, state.seconds)

    def _end(self, state: CellState, status: str, reason: str | None) -> None:
        state.ended = True
        self._journal.append("cell", cell=state.cell["id"], status=status, reason=reason)

    def _end_early(self, state: CellState, stop: Stop) -> None:
        done, needed = len(state.values), self._plan["trials"] or stats.MIN_TRIALS
        if done >= needed:
            self._end(state, "ok", None)
        elif stop.status:
            self._end(state, stop.status, stop.reason + f" (after {done} of {needed} trials)" * bool(done))

    def _why_stop(self) -> Stop | None:
        if reason := self._folder.cancel_reason():
            return Stop("cancelled", reason)
        if not os.path.exists(self._folder.job):  # nobody could collect from us, or stop us
            return Stop("failed", "the run's folder was removed")
        if self._signal and self._plan["slurm"]:
            return Stop(None, "Slurm ended the job")
        if self._signal:
            name = signal.Signals(self._signal).name
            return Stop("failed", f"the agent got {name}: the host shut down, or someone stopped it")
        if self._deadline and time.monotonic() > self._deadline:
            return Stop("cancelled", f"--max-time of {self._plan['max_time']:g} s was reached")
        return None

    def _pause(self, seconds: float) -> None:
        """Raises Stop if the job has to end, now or meanwhile."""
        end = time.monotonic() + seconds
        while not (stop := self._why_stop()):
            if time.monotonic() >= end:
                return
            time.sleep(max(0, min(0.2, end - time.monotonic())))
        raise stop


def main() -> None:
    Job(JobFolder(sys.argv[1]), [int(descriptor) for descriptor in sys.argv[2:]]).run()
