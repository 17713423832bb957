"""The drift of a result, from the other runs on its device."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from ..agent import stats
from ..records import Case, Cell, Measure
from . import drift
from .directions import Directions
from .old_figures import OldFigures

RUNS = 30  # the latest of each case
_UNUSUAL = 3  # trials that vary this many times more than they used to were made under other conditions


class Drift(NamedTuple):
    deviation: float
    is_learned: bool


class _Point(NamedTuple):
    run: str
    score: float  # the logarithm of the value
    error: float
    assumed: float


_Move = tuple[_Point, _Point]
_Topic = tuple[Case, str | None]  # a case in any version, and a further metric's name or None for the score


class Past:
    """Takes cells oldest first. A device's are worked through only once it is asked about."""

    def __init__(self, cells: Iterable[Cell] = ()) -> None:
        cells = list(cells)
        self.directions = Directions.of(cells)
        self.old_figures = OldFigures(cells)
        self._cells: dict[tuple[str, str | None], list[Cell]] = defaultdict(list)
        self._moves: dict[tuple[str, str | None], dict[_Topic, list[_Move]]] = {}
        for cell in cells:
            if cell.device:  # a table's figures have none, and no date
                self._cells[cell.host, cell.device].append(cell)

    def drift(self, cell: Cell, measure: Measure) -> Drift:
        if (place := (cell.host, cell.device)) not in self._moves:
            self._moves[place] = _moves(self._cells[place])
        by_topic, assumed = self._moves[place], drift.assumed(measure.values)
        own = _without(cell, by_topic.get(_topic(cell, measure), []))
        learned = _learn(own)
        # The device's other scores speak for a new case, but not for a count that never varies.
        if not learned.moves and measure.name == cell.metric and len(set(measure.values)) > 1:
            others = (move for (_, further), moves in by_topic.items() if not further for move in moves)
            borrowed = _learn(_typical(_without(cell, others)))
            return Drift(max(borrowed.deviation, assumed), borrowed.deviation > assumed)
        if not learned.moves:
            return Drift(assumed, False)
        if assumed > max(_UNUSUAL * median(after.assumed for _, after in own), learned.deviation):
            return Drift(assumed, False)
        return Drift(learned.leaning_on(assumed), True)


def _topic(cell: Cell, measure: Measure) -> _Topic:
    return cell.case.in_any_version, None if measure.name == cell.metric else measure.name


def _moves(cells: list[Cell]) -> dict[_Topic, list[_Move]]:
    """Between neighbouring runs of one store, label and version: across those, a change may be meant."""
    series: dict[object, list[Cell]] = defaultdict(list)
    for cell in cells:
        series[cell.case, cell.label, cell.variant, cell.run.source].append(cell)
    found: dict[_Topic, list[_Move]] = defaultdict(list)
    for tried in series.values():
        points: dict[tuple[str, str], list[_Point]] = defaultdict(list)
        measures = {}
        for cell in tried[-RUNS:] if len(tried) > 1 else ():
            for measure in cell.measures:
                if measure.values and min(measure.values) > 0:
                    points[measure.name, measure.unit].append(_point(cell, measure.values))
                    measures[measure.name, measure.unit] = cell, measure
        for key, own in points.items():
            found[_topic(*measures[key])] += pairwise(own)
    return found


def _point(cell: Cell, values: list[float]) -> _Point:
    error = stats.variation(values) / math.sqrt(len(values))
    return _Point(cell.run.uid, math.log(stats.mean(values)), error, drift.assumed(values))


def _without(cell: Cell, moves: Iterable[_Move]) -> list[_Move]:
    """The move to the run that is judged may be the very change in question."""
    return [move for move in moves if move[1].run != cell.run.uid]


def _size(move: _Move) -> float:
    return abs(move[1].score - move[0].score)


def _typical(moves: list[_Move]) -> list[_Move]:
    """The middle one of each run's, so that a change which all cases felt counts once."""
    by_run = defaultdict(list)
    for move in sorted(moves, key=_size):
        by_run[move[1].run].append(move)
    return [own[len(own) // 2] for own in by_run.values()]


def _learn(moves: list[_Move]) -> drift.Learned:
    if not moves:
        return drift.Learned()
    error, assumed = median(after.error for _, after in moves), median(after.assumed for _, after in moves)
    return drift.learn(map(_size, moves), error, assumed)
