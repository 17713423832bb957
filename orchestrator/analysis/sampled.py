"""A trial's samples over its timed span. They come from a host, so whatever is not a number is a gap."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

from ..records import Cell, Json, Status, Trial

Column = list[float | None]
BUSY_GPU_PCT = 20
GPU_LAG_S = 2  # a card's load figure may still show the trial before
_ABSURD = 1e15


def number(value: Any) -> float | None:
    return value if type(value) in (int, float) and abs(value) < _ABSURD else None


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def listing(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def known(column: Iterable[float | None]) -> list[float]:
    return [value for value in column if value is not None]


def _all_numbers(values: list[Any]) -> bool:
    try:
        return bool(abs(sum(values)) < _ABSURD)
    except (TypeError, OverflowError):
        return False


class Window:
    """The samples that overlap the timed span. Each stands for the time since the one before it."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.samples = trial, mapping(trial.samples)
        times = listing(self.samples.get("t"))
        self.times: list[float] = times if _all_numbers(times) and times == sorted(times) else []
        self.start = self.stop = 0.0
        self.first = self.end = 0
        if self.times:
            span = listing(trial.span)
            timed = len(span) == 2 and _all_numbers(span)
            self.start, self.stop = span if timed else (self.times[0], self.times[-1])
            if max(self.start, self.times[0]) < min(self.stop, self.times[-1]):
                self.first = max(bisect_right(self.times, self.start), 1)
                self.end = min(bisect_left(self.times, self.stop) + 1, len(self.times))

    def __len__(self) -> int:
        return self.end - self.first

    @cached_property
    def edges(self) -> list[float]:
        edges = self.times[self.first - 1 : self.end]
        edges[0], edges[-1] = max(edges[0], self.start), min(edges[-1], self.stop)
        return edges

    @cached_property
    def weights(self) -> list[float]:
        return [stop - start for start, stop in pairwise(self.edges)]

    @property
    def seconds(self) -> float:
        return self.edges[-1] - self.edges[0]

    @property
    def inside(self) -> int:
        """How many were taken before the work had stopped: all, or all but the last."""
        return len(self) - (self.times[self.end - 1] > self.stop)

    def column(self, device: str, name: str) -> Column:
        """As long as the window; empty if the sensor gave nothing in it."""
        whole = mapping(self.samples.get(device)).get(name)
        if not isinstance(whole, list) or len(whole) != len(self.times):
            return []
        values = whole[self.first : self.end]
        if _all_numbers(values):
            return values
        values = [number(value) for value in values]
        return values if values.count(None) < len(values) else []

    def before(self, device: str, name: str) -> float | None:
        """The reading from just before the trial's process started."""
        return number(next(iter(listing(mapping(self.samples.get(device)).get(name))), None))


def windows(cell: Cell) -> list[Window]:
    """Of the trials that count: the good ones, or all where none is good."""
    trials = [trial for trial in cell.trials if trial.status is Status.OK] or cell.trials
    return [window for window in map(Window, trials) if window.end > window.first]


def mean(window: Window, device: str, name: str, above: float) -> float | None:
    """Weighted by time; None at once if no sample exceeds `above`."""
    column = window.column(device, name)
    if max(filter(None, column), default=0) <= above:
        return None
    pairs = [
        (value, weight) for value, weight in zip(column, window.weights, strict=True) if value is not None
    ]
    seconds = sum(weight for _, weight in pairs)
    return sum(value * weight for value, weight in pairs) / seconds if seconds else None


def part(cell: Cell, name: str) -> Json:
    """The probe's entry for "cpu", "memory" or a card such as "gpu0"."""
    probe = mapping(cell.machine.probe)
    if not name.startswith("gpu"):
        return mapping(probe.get(name))
    return mapping(dict(enumerate(listing(probe.get("gpus")))).get(int(name[3:])))


def cards(cell: Cell) -> list[str]:
    """Every card of the host."""
    return [f"gpu{index}" for index in range(len(listing(mapping(cell.machine.probe).get("gpus"))))]


def devices(cell: Cell) -> list[str]:
    """What did the work. The workload's own word on its cards wins over what it was asked to use."""
    asked = [f"gpu{index}" for index in cell.gpu_indexes]
    said = [uuid for uuid in listing(mapping(cell.details).get("gpu_uuids")) if isinstance(uuid, str)]
    if asked and said:
        uuids = {uuid.removeprefix("GPU-") for uuid in said}
        used = [
            card for card in cards(cell) if str(part(cell, card).get("uuid")).removeprefix("GPU-") in uuids
        ]
        if len(used) == len(asked):
            return used
    return asked or ["cpu"]


def stray_cards(cell: Cell, windows: list[Window]) -> dict[str, float]:
    """The cards that were busy during a CPU cell's trials, each with its highest load."""
    found: dict[str, float] = {}
    if cell.gpu_indexes or mapping(cell.details).get("device") == "cpu":  # our harness checks where it ran
        return found
    for card in cards(cell):
        for window in windows:
            loads = window.column(card, "load_pct")
            if (window.before(card, "load_pct") or 0) >= BUSY_GPU_PCT:
                times = window.times[window.first : window.end]
                loads = [
                    load for load, at in zip(loads, times, strict=False) if at > window.times[0] + GPU_LAG_S
                ]
            busy = [load for load in known(loads) if load >= BUSY_GPU_PCT]
            if len(busy) >= 2 or (busy and len(loads) <= 3):
                found[card] = max(found.get(card, 0), *busy)
    return found
