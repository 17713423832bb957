"""This machine's part in a job: its lock, its sensors, and running one trial."""

from __future__ import annotations

import os
import time
from typing import Any, Callable, Iterable

from ..errors import AgentError, describe
from ..files import remove_tree
from ..hardware.sensors.sampler import Sampler
from ..lock import MachineLock, boot_identity
from . import launching, outcome, processes
from .execution import Execution, execute
from .folder import JobFolder

ShouldStop = Callable[[], object]


class Node:
    def __init__(self, folder: JobFolder, plan: dict[str, Any], locks: list[int]) -> None:
        self.name: str = plan["name"]
        self.identity = boot_identity()
        self.probe = plan["probe"]
        self._folder, self._plan, self._locks = folder, plan, locks
        self._cells = {cell["id"]: cell for turn in plan["turns"] for cell in turn}
        self._setups: dict[str, str | None] = {}
        self._sampler: Sampler | None = None
        self._waited = False
        processes.adopt_orphans()  # those of a supervisor that is killed

    def try_lock(self, us: dict[str, Any]) -> dict[str, Any] | None:
        """Who holds the machine, or None once we do."""
        lock = MachineLock()
        if not lock.try_to_take(us):
            self._waited = True
            return lock.holder()
        self._locks.append(lock.descriptor or 0)
        return None

    def open(self) -> str | None:
        """Starts the sensors. If the plan passes over machines in use, says how this one is."""
        if self._waited or self._plan["slurm"]:
            from ..hardware.probe import collect

            fresh = collect()  # free memory has changed since; in an allocation, so has the machine
            self.probe = fresh if self._plan["slurm"] else self.probe.replace(memory=fresh.memory)
        self._sampler = Sampler(self.probe).__enter__()
        if not self._plan["skip_busy"] or self._plan["slurm"]:
            return None
        wanted = {index for cell in self._cells.values() for index in cell["gpus"]}
        return self._sampler.others_busy([self.probe["gpus"][index] for index in sorted(wanted)])

    def close(self) -> None:
        if self._sampler:
            self._sampler.__exit__()

    def set_up(self, cell_id: int, should_stop: ShouldStop) -> str | None:
        """Runs the workload's `setup`, once. Says why it failed, if it did."""
        cell = self._cells[cell_id]
        key = repr((cell["workload"], cell["environment"]))
        if key not in self._setups:
            try:
                execution = self._execute(
                    {**cell, "variables": {}, "params": {}}, cell["setup"], {}, should_stop, lambda pid: None
                )
                fault = outcome.failure(execution, cell["timeout"])
                self._setups[key] = fault and f"{fault[1]}\n{execution.log[-1000:]}".strip()
            except (AgentError, OSError) as error:
                self._setups[key] = describe(error)
        return self._setups[key]

    def trial(self, cell_id: int, facts: dict[str, Any], should_stop: ShouldStop) -> dict[str, Any]:
        """The fields of its journal record, and what it carries to the next trial."""
        assert self._sampler
        cell, recording = self._cells[cell_id], self._sampler.begin()
        try:
            execution = self._execute(cell, cell["argv"], facts, should_stop, recording.watch)
        except (AgentError, OSError) as error:
            return {"status": "failed", "reason": describe(error)}
        finally:
            samples = recording.end().to_json()
        trace = {"steps": execution.events.steps(), "samples": samples, "log": execution.log}
        return {
            **outcome.judge(execution, cell),
            "trace": trace,
            "carry": execution.events.last_word.get("carry"),
        }

    def observe(self, should_stop: ShouldStop, new_ranks: Callable[[], Iterable[int]]) -> dict[str, Any]:
        """Only samples, while the first node's MPI has ranks here."""
        assert self._sampler
        recording = self._sampler.begin()
        while not should_stop():
            for pid in new_ranks():
                recording.watch(pid)
            time.sleep(0.2)
        return {"status": "ok", "trace": {"samples": recording.end().to_json()}}

    def _execute(
        self,
        cell: dict[str, Any],
        argv: list[str],
        facts: dict[str, Any],
        should_stop: ShouldStop,
        watch: Callable[[int], None],
    ) -> Execution:
        self._check_cards(cell)
        facts = {"quick": self._plan["quick"], "hpl": self._plan["hpl"], **facts}
        scratch = self._folder.scratch(cell["id"], (facts.get("nodes") or {}).get("rank", 0))
        try:
            launch = launching.prepare(self._folder, scratch, cell, argv, self.probe, facts)
            return execute(
                launch, cell["timeout"], cell["metric"]["pattern"], should_stop, watch, self._locks
            )
        finally:
            remove_tree(scratch)

    def _check_cards(self, cell: dict[str, Any]) -> None:
        """A cluster's cells are planned for the node that was seen last."""
        planned, found = (
            [gpu["name"] for gpu in probe["gpus"]] for probe in (self._plan["probe"], self.probe)
        )
        for index in cell["gpus"]:
            if found[index : index + 1] != [planned[index]]:
                raise AgentError(
                    f"it was planned for gpu{index}, a {planned[index]}, but {os.uname().nodename} has "
                    f"{', '.join(map(str, found)) or 'no GPU'}. Run it again, "
                    "or narrow `slurm:` to one kind of node"
                )
