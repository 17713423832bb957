"""What a host's health counters read before and after a run. What they may read is for health/ to say."""

from dataclasses import dataclass, field

from ..agent.protocol.counters import JobCounters, NodeCounters, Snapshot
from ..records import Cell
from .xids import Cause, describe

Values = dict[str, dict[str, int]]  # by device (`cpu` or `gpuN`) and counter


@dataclass(frozen=True)
class Readings:
    """A counter that a device lacks, or that could not be read, is absent. The latter is in `unread`."""

    recorded: bool = False  # not by an older orch, nor by a job that never got its machine
    finished: bool = False  # the job lived to read them again
    before: Values = field(default_factory=dict)
    after: Values = field(default_factory=dict)
    # By card, the events during the run, at most ten of a kind. None if the kernel's log cannot be read.
    xids: dict[str, list[int]] | None = None
    unread: dict[str, set[str]] = field(default_factory=dict)  # counters that failed, before or after
    problems: dict[str, str] = field(default_factory=dict)  # why a device gave nothing, before or after
    lost: frozenset[str] = frozenset()  # those of them that the driver says are gone
    ecc_off: frozenset[str] = frozenset()  # the cards that have ECC, and do not use it
    nodes: dict[str, "Readings"] = field(default_factory=dict)  # a group's or allocation's other machines

    def latest(self, device: str, counter: str) -> int | None:
        """The reading after the run, else the one before it."""
        return self.after.get(device, {}).get(counter, self.before.get(device, {}).get(counter))

    def rise(self, device: str, counter: str) -> int | None:
        """By how much it rose during the run. One that fell was reset, and has counted from 0 since."""
        before, after = (values.get(device, {}).get(counter) for values in (self.before, self.after))
        if before is None or after is None:
            return None
        return after - before if after >= before else after


def of(cell: Cell) -> Readings:
    """The readings of the cell's host in the cell's run."""
    return readings(cell.machine.counters)


def readings(stored: NodeCounters | None) -> Readings:
    if not stored or not (taken := [snapshot for snapshot in (stored.before, stored.after) if snapshot]):
        return Readings()
    unread: dict[str, set[str]] = {}
    for device, values in (item for snapshot in taken for item in snapshot.devices.items()):
        if failed := {name for name, value in values.items() if value is None}:
            unread.setdefault(device, set()).update(failed)
    nodes = stored.nodes if isinstance(stored, JobCounters) else {}
    return Readings(
        recorded=True,
        finished=stored.after is not None,
        before=_values(stored.before),
        after=_values(stored.after),
        xids=_xids(stored.after),
        unread=unread,
        problems={device: why for snapshot in taken for device, why in snapshot.problems.items()},
        lost=frozenset(device for snapshot in taken for device in snapshot.lost),
        ecc_off=frozenset(device for snapshot in taken for device in snapshot.ecc_off),
        nodes={name: readings(node) for name, node in nodes.items()},
    )


def _xids(after: Snapshot | None) -> dict[str, list[int]] | None:
    """A log with a gap can show that a card failed, but not that none did."""
    if not after or after.xids is None:
        return None
    failed = any(describe(code).cause is Cause.HARDWARE for codes in after.xids.values() for code in codes)
    return after.xids if failed or not after.missed_xids else None


def _values(snapshot: Snapshot | None) -> Values:
    devices = snapshot.devices.items() if snapshot else ()
    return {device: {name: n for name, n in values.items() if n is not None} for device, values in devices}
