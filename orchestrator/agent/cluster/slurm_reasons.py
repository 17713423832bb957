"""The reasons for which Slurm keeps a job pending for ever, and what the user can do about each."""

from __future__ import annotations

import re

# Slurm gives this reason at first to any job that a partition holds back, even one that is only down.
# The scheduler puts the true reason in its place, by default within a minute.
_PROVISIONAL, _SETTLING_SECONDS = "PartitionConfig", 180
# Limits on one job only. Those on a user, an account or a group clear as other jobs end.
_ONE_JOB = r"(QOS|Assoc)Max{}(Minutes)?Per(Job|Node)(Limit)?"
_ADVICE = {
    "MaxMemPerLimit|" + _ONE_JOB.format("Mem(ory)?"): (
        "it asks for more memory than it may have. Name less under `slurm:`, as in `options: [--mem=64G]`"
    ),
    "PartitionTimeLimit|" + _ONE_JOB.format("WallDuration"): (
        "it asks for more time than it may have. Set a shorter `time` under `slurm:`"
    ),
    "PartitionNodeLimit": (
        "the partition cannot give it this number of nodes. Compare `nodes` with `scontrol show partition`; "
        "workloads that do not span nodes ask for one"
    ),
    _ONE_JOB.format(r"\w+") + r"|QOSMin\w+": (
        "its size is outside the limits of its QOS or account. Compare `slurm:` with `sacctmgr show qos`"
    ),
    "InvalidQOS|QOSNotAllowed|AccountNotAllowed|Job's (QOS|account) not .*": (
        "its QOS or account may not use the partition. Check `partition`, `account` and `options`"
    ),
    "BadConstraints|PartitionConfig": (
        "the partition has nothing that fits it. Compare `slurm:` with `scontrol show partition`"
    ),
    "DependencyNeverSatisfied|ReservationDeleted": (
        "the job or reservation that it waits for has failed or gone. Take that out of `options`"
    ),
}


def why_never(reason: str, partitions: str, seconds_queued: float) -> str | None:
    """Why a pending job will never start, and the next step. None if it may yet."""
    # Of several partitions, the reason is that of the one tried last, and another may take the job.
    if "," in partitions or (reason == _PROVISIONAL and seconds_queued < _SETTLING_SECONDS):
        return None
    for pattern, advice in _ADVICE.items():
        if re.fullmatch(pattern, reason):
            return f"Slurm would never start the job ({reason}): {advice}"
    return None
