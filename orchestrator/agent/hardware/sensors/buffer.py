"""Collects readings into columns of bounded length."""

from __future__ import annotations

from typing import Dict, Mapping

from ...protocol.samples import Samples

MOST_POINTS = 400

Sums = Dict["tuple[str, str]", "tuple[float, float]"]  # by device and series: value x seconds, and seconds


class SampleBuffer:
    """A point stands for the time since the one before. When there are too many, neighbours are averaged."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.points: list[Sums] = []
        self.stride = 1  # readings to a point
        self.filled = 1  # of them in the last point

    def add(self, at: float, readings: Mapping[str, Mapping[str, float | None]]) -> None:
        """`readings` is by device, then by series."""
        if self.times and at <= self.times[-1]:  # the clock was set back
            return
        seconds = at - self.times[-1] if self.times else 1.0
        point = {
            (device, name): (value * seconds, seconds)
            for device, values in readings.items()
            for name, value in values.items()
            if value is not None
        }
        if self.filled < self.stride:
            self.times[-1], self.filled = at, self.filled + 1
            _absorb(self.points[-1], point)
            return
        self.times.append(at)
        self.points.append(point)
        self.filled = 1
        if len(self.times) > MOST_POINTS:
            # The first point is the state before the trial, and stays as it is.
            for earlier, later in zip(self.points[1::2], self.points[2::2]):
                _absorb(later, earlier)
            self.times, self.points = self.times[::2], self.points[::2]
            self.filled, self.stride = self.stride + 1, self.stride * 2

    def forget(self, device: str, name: str) -> None:
        """Turns a series' readings since the first into gaps."""
        for point in self.points[1:]:
            point.pop((device, name), None)

    def samples(self) -> Samples:
        found = Samples([round(at, 3) for at in self.times])
        for device, name in sorted({key for point in self.points for key in point}):
            sums = (point.get((device, name)) for point in self.points)
            column = [_short(pair[0] / pair[1]) if pair else None for pair in sums]
            found.devices.setdefault(device, {})[str(name)] = column
        return found


def _absorb(point: Sums, other: Sums) -> None:
    for key, (amount, seconds) in other.items():
        had = point.get(key, (0.0, 0.0))
        point[key] = had[0] + amount, had[1] + seconds


def _short(value: float) -> float:
    value = round(value, 2)
    return int(value) if value.is_integer() else value
