"""Shrinks a cell's samples and steps, but only as far as every verdict on it stays the same."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..records import Cell, Json, Trial
from . import energy, fairness, throttle
from .sampled import listing, mapping, number

_POINTS = (8, 32, 128)  # per trial, tried in this order
_NOTICE = {
    "kind": "thinned",
    "message": "Retention averaged this result's samples: its timelines are coarse, its verdicts the same.",
}


def thinned(cell: Cell) -> list[Trial] | None:
    """Its trials with smaller traces; None if there is nothing to gain, or a verdict needs them whole."""
    longest = max((max(len(_times(trial)), len(trial.steps)) for trial in cell.trials), default=0)
    for points in _POINTS:
        if longest < 2 * points or any(_NOTICE in listing(t.samples.get("warnings")) for t in cell.trials):
            break
        trials = [replace(t, samples=_samples(t, points), steps=_steps(t.steps, points)) for t in cell.trials]
        if _same_verdicts(cell, replace(cell, trials=trials)):
            for trial in trials:
                trial.samples["warnings"] = [*listing(trial.samples.get("warnings")), _NOTICE]
            return trials
    return None


def _same_verdicts(whole: Cell, thin: Cell) -> bool:
    a, b = throttle.judge(whole), throttle.judge(thin)
    if (a.kind, a.fault, a.evidence) != (b.kind, b.fault, b.evidence) or abs(
        (a.share or 0) - (b.share or 0)
    ) > 0.005:
        return False
    before, after = (used.joules if (used := energy.measure(cell)) else 0 for cell in (whole, thin))
    return math.isclose(before, after, rel_tol=1e-5) and fairness.warnings(whole) == fairness.warnings(thin)


def _times(trial: Trial) -> list[float]:
    times = listing(trial.samples.get("t"))
    return times if all(number(time) is not None for time in times) else []


def _samples(trial: Trial, points: int) -> Json:
    """A sample stands for the time since the one before it, so neighbours merge into their weighted mean."""
    times = _times(trial)
    if len(times) <= points:
        return dict(trial.samples)
    # The samples at both ends of the timed span stay as they are, and nothing is averaged across them.
    start, stop = trial.span or (times[0], times[-1])
    first, last = bisect_right(times, start), bisect_left(times, stop)
    edges = {first - 1, first, last - 2, last - 1, last, len(times) - 1}
    kept = sorted(
        i for i in edges.union(range(0, len(times), math.ceil(len(times) / points))) if 0 <= i < len(times)
    )
    groups = [range(before + 1, index + 1) for before, index in pairwise(kept)]
    weights = [0.0, *(after - before for before, after in pairwise(times))]

    def merged(name: str, series: Any) -> Any:
        if not isinstance(series, list) or len(series) != len(times):
            return series
        return [series[0], *(_merge(name, [(series[i], weights[i]) for i in group]) for group in groups)]

    devices = {
        device: {name: merged(name, series) for name, series in sensors.items()}
        for device, sensors in trial.samples.items()
        if mapping(sensors)
    }
    return {**trial.samples, **devices, "t": [times[index] for index in kept]}


def _merge(name: str, readings: list[tuple[Any, float]]) -> float | None:
    known = [(value, weight) for value, weight in readings if number(value) is not None and weight > 0]
    if not known:
        return None
    if name.endswith("_c"):  # of a temperature, it is the peak that is shown
        return max(value for value, _ in known)
    return float(f"{sum(value * weight for value, weight in known) / sum(weight for _, weight in known):.7g}")


def _steps(steps: list[list[float]], points: int) -> list[list[float]]:
    """Each is [end, seconds, items]. A group's means keep both its rate and its time per step."""
    if len(steps) <= points or any(len(step) != 3 or None in map(number, step) for step in steps):
        return steps
    size = math.ceil(len(steps) / points)
    groups = (steps[index : index + size] for index in range(0, len(steps), size))
    return [
        [group[-1][0], *(sum(step[i] for step in group) / len(group) for i in (1, 2))] for group in groups
    ]
