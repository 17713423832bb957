"""Sums an array across all ranks, as a training does its gradients: the interconnect's ceiling."""

from __future__ import annotations

import torch
from torch import distributed

from orch_harness import events, timing
from orch_harness.device import Device
from orch_harness.ranks import Ranks
from orch_harness.trial import Result, Skip, Trial


def measure(trial: Trial, mib: int = 64) -> Result:
    if trial.axis("nodes") * trial.axis("gpus") < 2:
        raise Skip("allreduce needs two ranks or more. Add --set nodes=2 or --set gpus=2")
    device = Device(trial)
    seconds = trial.seconds(5, quick=0.5)
    with Ranks(trial, device) as ranks:

        def timed(array: torch.Tensor, seconds: float) -> tuple[list[events.Lap], float]:
            """The timed laps, and the slowest rank's seconds for one sum."""
            for duration in (min(1, seconds / 5), seconds):  # the first warms up
                ranks.gather(0)
                laps = timing.repeat(
                    lambda: distributed.all_reduce(array), duration, 3, device.wait, ranks.slowest
                )
            return laps, ranks.slowest(1 / timing.steps_per_second(laps))

        # Zeros stay finite however often they are summed.
        array = torch.zeros(mib * 2**20 // 4, dtype=torch.float32, device=device.torch)
        _, latency = timed(array[:1], min(1, seconds / 5))
        laps, each = timed(array, seconds)
        distributed.all_reduce(array.fill_(ranks.rank + 1))
        right = float(array.min()) == float(array.max()) == ranks.count * (ranks.count + 1) / 2
        all_right = all(ranks.gather(right))
    gigabytes = mib * 2**20 / 1e9
    # Each rank must send, and receive, this much. So the score compares with a link's speed at any count.
    moved = gigabytes * 2 * (ranks.count - 1) / ranks.count
    if trial.local_rank == 0:
        events.emit_laps(laps, moved)
    details = {
        "latency_seconds": latency,
        "step_seconds": each,
        "processes": ranks.count,
        "backend": "nccl" if device.is_gpu else "gloo",
        "peak_memory_bytes": device.peak_bytes(),
    }
    return Result(moved / each, details, None if all_right else "the ranks' sums are wrong")
