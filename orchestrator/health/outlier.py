"""A card or CPU against others of its model."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median

from ..records import Cell
from ..store.history import Cells
from ..store.trends import ZERO, Point, Series, median_score, scores_of
from . import causes, wording
from .finding import Cause, Finding
from .noise import SIGNIFICANT, Noise
from .regression import LEVEL_POINTS
from .severity import LASTING_RUNS, Severity

LEAST_GAP = 0.08
LEAST_GAP_OF_TWO = 0.10
_GAP_THAT_NO_SPREAD_EXCUSES = 0.25
_ENOUGH_FOR_A_SPREAD = 5
_LARGE_GROUP = 30
_MOST_ABOVE_ZERO = 0.05
MAD_TO_DEVIATION = 1.4826
_DEVIATIONS, _DEVIATIONS_IF_LARGE = 3.5, 5.5  # in a large group, chance has many more tries


def find(fleet: list[Series], noise: dict[Series, Noise], cell: Cells) -> Iterator[tuple[Series, Finding]]:
    groups: dict[object, dict[Series, list[Point]]] = defaultdict(dict)
    for series in fleet:
        if series.model and (points := series.scored()):
            newest = cell(points[-1].cell)
            groups[kin(newest, series.kind)][series] = points
    for group in map(_without_chance_zeros, groups.values()):
        if len(group) > 1:
            twins = _Twins(group)
            for series in group:
                if finding := twins.judge(series, noise[series].measured, cell):
                    yield series, finding


def kin(cell: Cell, kind: object) -> tuple[object, ...]:
    """What twins have in common. `kind` stands for the case and the model."""
    return kind, cell.label, causes.size(cell)


def _without_chance_zeros(group: dict[Series, list[Point]]) -> dict[Series, list[Point]]:
    """A count of 0 is the norm to hold a twin to only if nearly all have it."""
    above = {series: points for series, points in group.items() if points[-1].score != ZERO}
    return group if len(above) <= max(1, len(group) * _MOST_ABOVE_ZERO) else above


class _Twins:
    def __init__(self, points: dict[Series, list[Point]]) -> None:
        self._points = points
        self._past: dict[float, tuple[dict[Series, Point], float]] = {}
        self._newest, middle = self._as_of(math.inf)
        spread = MAD_TO_DEVIATION * median(abs(_score(p) - middle) for p in self._newest.values())
        deviations = _DEVIATIONS if len(points) < _LARGE_GROUP else _DEVIATIONS_IF_LARGE
        if len(points) < _ENOUGH_FOR_A_SPREAD:
            deviations = 0  # three or four scores say nothing about a spread, and half of them may be sick
        least = LEAST_GAP_OF_TWO if len(points) == 2 else LEAST_GAP
        self._limit = max(least, min(deviations * spread, _GAP_THAT_NO_SPREAD_EXCUSES))
        self._error = median(point.error for point in self._newest.values())

    def judge(self, series: Series, noise: float, cell: Cells) -> Finding | None:
        points = self._points[series]
        gap = self._gap(series, points[-1], math.inf)
        if gap is None:
            return None
        unexcused = self._after_acceptance(series)
        # Once over the limit, it stays an outlier until it has made up half of that.
        first = None
        for point in reversed(points):
            then = gap if point is points[-1] else self._gap(series, point, point.run)
            deviation = max(noise, point.error, self._error) * math.sqrt(1 + 1 / (len(self._points) - 1))
            limit = max(self._limit, SIGNIFICANT * deviation)
            if then is None or unexcused(point, then) < self._limit / 2:
                break
            if unexcused(point, then) > limit:
                first = point
        if not first:
            return None
        finding = self._describe(series, gap, first, cell)
        earlier = (unexcused(p, self._gap(series, p, p.run) or 0.0) for p in points[-LASTING_RUNS:-1])
        gaps = (*earlier, unexcused(points[-1], gap))
        finding.severity = Severity(gaps, _score(points[-1]) + gaps[-1])
        return finding

    def _after_acceptance(self, series: Series) -> Callable[[Point, float], float]:
        """Gives what is left of a point's gap, once that of the accepted score is excused.

        Twins that were slow at the time may be mended. That widens the gap, and is no news of this one.
        """
        accepted = [point for point in self._points[series] if point.run <= series.accepted_run]
        if not accepted:
            return lambda _, gap: gap
        pasts = {s: [p for p in own if p.run <= series.accepted_run] for s, own in self._points.items()}
        run, score = max(past[-1].run for past in pasts.values() if past), _score(accepted[-1])
        if (then := self._gap(series, accepted[-1], run)) is None:
            return lambda _, gap: gap
        early = (past[:LEVEL_POINTS] for twin, past in pasts.items() if past and twin is not series)
        if_mended = median_score(median_score(scores_of(past)) for past in early)
        return lambda point, gap: gap - max(0.0, then, min(gap + _score(point), if_mended) - score)

    def _as_of(self, run: float) -> tuple[dict[Series, Point], float]:
        """Each twin's newest point as of that run, and their median."""
        if run not in self._past:
            counts = {s: bisect_right(own, run, key=lambda p: p.run) for s, own in self._points.items()}
            newest = {series: self._points[series][count - 1] for series, count in counts.items() if count}
            self._past[run] = newest, median_score(map(_score, newest.values()))
        return self._past[run]

    def _gap(self, series: Series, point: Point, run: float) -> float | None:
        newest, middle = self._as_of(run)
        if len(newest) < 2:
            return None
        if len(newest) < _LARGE_GROUP:
            middle = median_score(_score(other) for twin, other in newest.items() if twin is not series)
        return middle - _score(point)

    def _describe(self, series: Series, gap: float, first: Point, cell: Cells) -> Finding:
        own = self._newest[series]
        now, middle = cell(own.cell), _score(own) + gap
        others = [point for twin, point in self._newest.items() if twin is not series]
        typical = cell(min(others, key=lambda point: abs(_score(point) - middle)).cell)
        name = f"{typical.host}:{typical.device}"
        whom = f"its twin {name}" if len(others) == 1 else f"the median of {len(others)} others"
        behind, figures = (say(series, _score(own), middle) for say in (wording.shortfall, wording.against))
        message = f"{behind} than {whom} ({series.model}): {figures}. "
        if len(others) == 1:
            message += "Two is thin evidence: the other one may be the unusual one. "
        if changes := causes.differences(typical, now, cell):
            listed = ", ".join(f"{what} {here} against {there}" for what, there, here in changes)
            message += f"Unlike {name}: {listed}."
        else:
            advice = (
                "; look at cooling, power and firmware settings" if wording.is_about_speed(series) else ""
            )
            message += f"Nothing that orch records differs{advice}."
        finding = Finding.about(now, "outlier", message, first.time).of_metric(
            series, f"{behind} ({figures})"
        )
        finding.twin = typical.id if len(others) == 1 else None
        finding.causes = tuple(
            Cause(f"{what} {here}", f"{what} {here} against {there}")
            for what, there, here in causes.recorded(changes)
        )
        return finding


def _score(point: Point) -> float:
    assert point.score is not None
    return point.score
