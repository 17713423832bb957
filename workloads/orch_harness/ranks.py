"""The few things that a trial's processes tell each other. A lone process needs no group."""

from __future__ import annotations

from typing import Any

import torch
from torch import distributed

from .device import Device
from .trial import Trial, under_torchrun


class Ranks:
    def __init__(self, trial: Trial, device: Device) -> None:
        self.rank, self.count = 0, 1
        self.data_parallel = False
        if under_torchrun():
            self.data_parallel = trial.axis("replicas") == 1
            # Gradients on cards go through NCCL; our own small messages are CPU tensors, and go through gloo.
            nccl = device.is_gpu and self.data_parallel
            distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
            self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    @property
    def devices(self) -> int:
        """How many devices train one model."""
        return self.count if self.data_parallel else 1

    def gather(self, value: float) -> list[float]:
        """Every rank's value. No rank returns before all have called."""
        if self.count == 1:
            return [value]
        values = torch.zeros(self.count, dtype=torch.float64)
        values[self.rank] = value
        distributed.all_reduce(values)
        return values.tolist()

    def slowest(self, seconds: float) -> float:
        """The slowest rank's seconds; for a replica, which keeps its own pace, its own."""
        return max(self.gather(seconds)) if self.data_parallel else seconds

    def __enter__(self) -> Ranks:
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        if self.count > 1 and kind is None:  # after a failure this could wait for ever
            distributed.destroy_process_group()
