"""The few things that a trial's processes tell each other. A lone process needs no group."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import distributed

from . import batch_probe, outcome, threads, transport
from .device import Device
from .trial import Fail, Trial, under_torchrun


class Ranks:
    def __init__(self, trial: Trial, device: Device) -> None:
        self.rank, self.count = 0, 1
        self.data_parallel = False
        self._trial = trial
        self._nccl: transport.NcclLog | None = None
        self._threads: set[str] = set()
        if not under_torchrun():
            return
        self.data_parallel = trial.axis("replicas") == 1
        self.rank, self.count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        if batch_probe.is_child():  # it tries its batches alone, and its parent joins the group
            return
        # Gradients on cards go through NCCL; our own small messages are CPU tensors, and go through gloo.
        if device.is_gpu and self.data_parallel:
            self._nccl = transport.NcclLog(trial)
        before = threads.of_this_process()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if self._nccl else "gloo")
        self._threads = threads.of_this_process() - before
        self._values = torch.zeros(self.count, dtype=torch.float64)

    @property
    def devices(self) -> int:
        """How many devices train one model."""
        return self.count if self.data_parallel else 1

    def gather(self, value: float) -> list[float]:
        """Every rank's value. No rank returns before all have called."""
        if self.count == 1 or batch_probe.is_child():
            return [value] * self.count
        values = self._values.zero_()
        values[self.rank] = value
        distributed.all_reduce(values)
        return values.tolist()

    def slowest(self, seconds: float) -> float:
        """The slowest rank's seconds; for a replica, which keeps its own pace, its own."""
        return max(self.gather(seconds)) if self.data_parallel else seconds

    def __enter__(self) -> Ranks:
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        log = self._nccl.close() if self._nccl else None
        if kind is None and self.devices > 1:
            self._record_transport(log)
        if self.count > 1:
            # gloo's threads free an exchange's tensors after it has returned, and need the GIL for that.
            # At the group's end that deadlocks torch 2.5. At Python's exit it aborts the rank, and the
            # threads live that long, since torch itself keeps a group that was destroyed.
            threads.wait_until_asleep(self._threads)
        if kind is not None:  # after a failure, leaving the group could wait for ever
            if issubclass(kind, RuntimeError) and outcome.SCRATCH_REFUSAL in (log or ""):
                raise Fail(outcome.advice_on(outcome.SCRATCH_REFUSAL))
        elif self.count > 1:
            distributed.destroy_process_group()

    def _record_transport(self, log: str | None) -> None:
        used: list[set[str]] = [set()] * self.count
        # Only some of a node's ranks have a connection to another node.
        distributed.all_gather_object(used, transport.of_gloo() if log is None else transport.of_nccl(log))
        transport.record(self._trial, set().union(*used), by_nccl=log is not None)
