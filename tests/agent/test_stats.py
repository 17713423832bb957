import math
import random

import pytest
from scipy import stats as reference

from orchestrator.agent import stats

# Each gives the logarithm of a score, with mean 0 and standard deviation 1. Noise mostly slows down.
NOISES = {
    "normal": lambda rng: rng.gauss(0, 1),
    "gamma": lambda rng: (2 - rng.gammavariate(2, 1)) / math.sqrt(2),
    "exponential": lambda rng: 1 - rng.expovariate(1),
    "lognormal": lambda rng: (math.exp(0.125) - rng.lognormvariate(0, 0.5)) / 0.6039,
}
CELLS = 3000


def measure(rng, noise, deviation, trial_seconds):
    values = []
    while not stats.has_enough(values, len(values) * trial_seconds):
        values.append(100 * math.exp(deviation * NOISES[noise](rng)))
    return values


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("deviation", [0.003, 0.01, 0.02, 0.03, 0.05, 0.2])
@pytest.mark.parametrize("trial_seconds", [5, 45])
def test_interval_holds_under_the_real_stop_rule(noise, deviation, trial_seconds):
    rng = random.Random(1)
    cells = [measure(rng, noise, deviation, trial_seconds) for _ in range(CELLS)]
    covered = sum(e.low <= 100 <= e.high for e in map(stats.estimate, cells)) / CELLS
    ratios = list(map(stats.ratio, cells[::2], cells[1::2]))
    false_winners = sum(not r.low <= 1 <= r.high for r in ratios) / len(ratios)
    print(f"coverage {covered:.3f}, false winners {false_winners:.3f}")
    assert covered >= 0.93
    assert false_winners <= 0.05


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 199])
def test_critical_values_match_scipy(freedom):
    assert stats._student(freedom, 0.95) == pytest.approx(reference.t.ppf(0.975, freedom))


def test_one_trial_has_no_interval_and_equal_trials_are_exact():
    assert stats.estimate([0.1]) == (0.1, None, None)
    assert stats.estimate([0.1] * 3) == (0.1, 0.1, 0.1)
    assert stats.ratio([6], [2, 2]) == (3, None, None)


def test_scores_that_are_not_positive_get_the_plain_mean():
    value, low, high = stats.estimate([-1, 0, 4])
    assert low < value == 1 < high


def test_a_time_and_its_rate_agree():
    times = [1.0, 1.2, 1.7]
    assert stats.estimate([1 / t for t in times]).value == pytest.approx(1 / stats.estimate(times).value)


def test_stop_rule():
    assert not stats.has_enough([1, 1], 1000)
    assert stats.has_enough([1, 1, 1], 0)
    assert not stats.has_enough([1, 2, 3], 119)
    assert stats.has_enough([1, 2, 3], 120)
    assert stats.has_enough([1, 2] * 5, 0)
