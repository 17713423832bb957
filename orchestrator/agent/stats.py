"""Intervals over trials, and the rule for when to stop repeating. Shared with the controller."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, Sequence

MIN_TRIALS = 3
MAX_TRIALS = 10
ENOUGH_SECONDS = 120.0
PRECISION = 0.02

# Student's 95 % interval covers as little as 85 % here, so it is widened twice. Noise is skewed, which
# calls for a factor. And stopping at the first narrow interval favours lucky ones, so up to _NARROW an
# interval has a much higher nominal level. tests/agent/test_stats.py holds the simulation.
_SKEW_FACTOR = 1.7
_NARROW = 0.05
_NARROW_LEVEL = 0.997


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None


def mean(values: Sequence[float]) -> float:
    """A cell's value: geometric, to treat a time and its rate alike, or arithmetic if a value is <= 0."""
    lowest = min(values)
    if lowest == max(values):
        return lowest
    if lowest <= 0:
        return sum(values) / len(values)
    return math.exp(sum(map(math.log, values)) / len(values))


def estimate(values: Sequence[float]) -> Estimate:
    """The `mean` and its 95 % interval."""
    value, freedom = float(mean(values)), len(values) - 1
    if not freedom:
        return Estimate(value, None, None)
    if min(values) <= 0:
        margin = _student(freedom, _NARROW_LEVEL) * math.sqrt(_variance_of_mean(values))
        return Estimate(value, value - margin, value + margin)
    return _around(value, freedom, _variance_of_mean([math.log(v) for v in values]))


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate:
    """The ratio of two estimates, with Welch's interval where both have repeats."""
    value = mean(above) / mean(below)
    if min(len(above), len(below)) < 2 or min(*above, *below) <= 0:
        return Estimate(value, None, None)
    a, b = (_variance_of_mean([math.log(v) for v in side]) for side in (above, below))
    spread = a * a / (len(above) - 1) + b * b / (len(below) - 1)
    if spread == 0:
        return Estimate(value, value, value)
    return _around(value, max(1, int((a + b) ** 2 / spread)), a + b)


def is_noisy(values: Sequence[float]) -> bool:
    value, low, high = estimate(values)
    return low is not None and high is not None and (high - low) / 2 > PRECISION * abs(value)


def has_enough(values: Sequence[float], seconds_spent: float, max_trials: int = MAX_TRIALS) -> bool:
    if len(values) < MIN_TRIALS:
        return False
    return len(values) >= max_trials or seconds_spent >= ENOUGH_SECONDS or not is_noisy(values)


def _around(value: float, freedom: int, log_variance: float) -> Estimate:
    error = math.sqrt(log_variance)
    wide, narrow = _SKEW_FACTOR * _student(freedom, 0.95) * error, _student(freedom, _NARROW_LEVEL) * error
    factor = math.exp(min(max(wide, min(narrow, _NARROW)), 50))  # two wild trials must not overflow
    return Estimate(value, value / factor, value * factor)


def _variance_of_mean(values: Sequence[float]) -> float:
    shifted = [value - values[0] for value in values]  # so that equal values give exactly 0
    count, centre = len(values), sum(shifted) / len(values)
    return sum((value - centre) * (value - centre) for value in shifted) / (count - 1) / count


@lru_cache(maxsize=None)
def _student(freedom: int, level: float) -> float:
    """The two-sided critical value, by bisection on the angle atan(t / sqrt(freedom))."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _student_mass(angle, freedom) < level else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _student_mass(angle: float, freedom: int) -> float:
    """P(|T| < t), by the finite series for whole degrees of freedom."""
    odd = freedom % 2
    cosine = math.cos(angle)
    term, total = (cosine if odd else 1.0), 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return 2 / math.pi * (angle + total) if odd else total
