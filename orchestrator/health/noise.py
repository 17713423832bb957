"""How much a healthy score moves from one run to the next."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from ..store.trends import Point, Series, scores_of

# 200 hosts x 5 cells make some 100,000 tests a month, and 4.5 deviations happen once in 300,000.
SIGNIFICANT = 4.5
MAD_TO_DEVIATION = 1.4826

_LEARNED_FROM = 60  # early points only, so that a host which turns erratic does not excuse itself
_ENOUGH_MOVES = 10
_LARGE_MOVE = 0.15
_ASSUMED = 0.03
_ASSUMED_WEIGHT = 3


class Noise(NamedTuple):
    measured: float  # 0 without any history
    cautious: float  # leans towards 3 % while history is short


def since_accepted(series: Series) -> list[Point]:
    """The scores from the accepted one on."""
    points = series.scored()
    if not series.accepted_run:
        return points
    accepted = [index for index, point in enumerate(points) if point.run <= series.accepted_run]
    return points[accepted[-1] :] if accepted else points


def estimate(fleet: Sequence[Series]) -> dict[Series, Noise]:
    """A series borrows the figure of all its twins, unless it is plainly noisier than they are."""
    twins: dict[object, list[Series]] = defaultdict(list)
    for series in fleet:
        twins[series.case, series.model].append(series)
    found = {}
    for group in twins.values():
        moves = {series: _moves(since_accepted(series)[:_LEARNED_FROM]) for series in group}
        pooled = [move for own in moves.values() for move in own]
        # Among few moves, the large ones may well be the very faults that we look for.
        if len(pooled) < _ENOUGH_MOVES:
            pooled = [move for move in sorted(pooled)[:-1] if move < _LARGE_MOVE]
        shared = _deviation(pooled)
        for series, own in moves.items():
            deviation, count = shared, len(pooled)
            if len(own) >= _ENOUGH_MOVES and _deviation(own) > shared * (1 + 5 / math.sqrt(len(own))):
                deviation, count = _deviation(own), len(own)
            variance = (count * deviation**2 + _ASSUMED_WEIGHT * _ASSUMED**2) / (count + _ASSUMED_WEIGHT)
            found[series] = Noise(deviation, max(deviation, math.sqrt(variance)))
    return found


def _moves(points: list[Point]) -> list[float]:
    """Differences of neighbours, which neither a step nor a drift inflates."""
    return [abs(after - before) for before, after in pairwise(scores_of(points))]


def _deviation(moves: list[float]) -> float:
    return median(moves) * MAD_TO_DEVIATION / math.sqrt(2) if moves else 0.0
