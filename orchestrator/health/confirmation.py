"""Which regressions and outliers are sure enough for an alert.

The rules that open them reckon with normal, independent noise. Real noise has heavier tails, and a room
shares it, so in a large fleet some cell is far below its level on most nights.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from statistics import median

from ..store.trends import Series, median_score, scores_of
from .finding import Finding
from .noise import SIGNIFICANT, Noise
from .outlier import LEAST_GAP
from .regression import LEVEL_POINTS, Drop, Standing
from .rooms import Gaps, Rooms
from .severity import LEAST_CHANGE, Severity

_RUNS_IF_LASTING, _RUNS_IF_REPEATED, _RUNS_IF_ABOVE_TWINS = 3, 6, 10  # a level from fewer may be luck
_TWINS_DIFFER = 0.02  # by so much one may truly be ahead of the others
_LEAST_ITSELF = 0.04  # whatever its neighbours did
_OF_MOST_TWINS, _OF_MOST_NEIGHBOURS, _OF_MOST_THAT_FELL = 0.07, 0.08, 0.075
_ENOUGH_TO_SHARE = 10  # scores
_STILL_THERE = 0.8  # of a room's gap, a night later: a bad spell fades, and a fault does not
_TOO_COSTLY_TO_WAIT = -math.log(0.75) - 1e-9  # a quarter slower, though chance does that now and then


def settle(
    found: list[tuple[Series, Finding]],
    standings: dict[Series, Standing],
    noises: dict[Series, Noise],
    nights: dict[int, int],
) -> None:
    """Sets each finding's `confirmed`. A regression and an outlier of one series are one fault."""
    judge, tries = _Judge(standings, nights), sum(not series.is_further for series in standings)
    for series, finding in found:
        assert finding.severity
        finding.severity = finding.severity._replace(noise=noises[series].measured, tries=tries)
    sure = {series for series, finding in found if judge.is_sure(series, finding)}
    for series, finding in found:
        finding.confirmed = series in sure


def _lasts(severity: Severity, level_runs: int) -> bool:
    """A level from few runs may be off, and that error stays however long the gap does."""
    error = severity.noise * (1 / math.sqrt(level_runs) - 1 / math.sqrt(LEVEL_POINTS))
    return severity.less(SIGNIFICANT * error).is_lasting()


def _stays_down(around: Sequence[Sequence[float]], least: float) -> bool:
    """Whether a room's gaps, night by night, are beyond its noise, and it is not on its way back."""
    if min(map(len, around[-2:])) < _ENOUGH_TO_SHARE:
        return False
    gaps = [median(each) for each in around if each]
    return min(gaps[-2:]) > least and gaps[-1] >= _STILL_THERE * max(gaps)


def _has_just_fallen(gaps: Gaps) -> bool:
    return max(gaps[:-2], default=0) <= _LEAST_ITSELF < min(gaps[-2:])


class _Judge:
    def __init__(self, standings: dict[Series, Standing], nights: dict[int, int]) -> None:
        self._standings, self._rooms = standings, Rooms(list(standings), nights)
        self._twins: dict[object, list[Series]] = defaultdict(list)
        for series in standings:
            self._twins[series.kind].append(series)
        self._twins_fell, self._twins_score = cache(self._find_if_twins_fell), cache(self._find_twins_score)

    def is_sure(self, series: Series, finding: Finding) -> bool:
        assert finding.severity
        drop = self._standings[series].drop if finding.kind == "regression" else None
        whole = finding.severity if drop else finding.severity.less(LEAST_GAP - LEAST_CHANGE)
        luck = self._luck(series, finding, drop) if drop else 0.0
        severity = whole.less(luck)
        if severity.is_glaring() or finding.severity.gaps[-1] - luck > _TOO_COSTLY_TO_WAIT:
            return True
        level_runs = drop.level_runs if drop else LEVEL_POINTS
        is_large = whole.size > whole.beyond_chance / 2 or min(whole.gaps[-2:]) > _TOO_COSTLY_TO_WAIT / 2
        if (is_large or level_runs >= _RUNS_IF_LASTING) and _lasts(severity, level_runs):
            return True
        nights = self._rooms.last_nights(series, 2)
        if min(len(nights), len(severity.gaps)) < 2 or min(severity.gaps[-2:]) < _LEAST_ITSELF:
            return False
        if drop and self._twins_fell(series.kind, nights):
            return True
        if not is_large and level_runs < _RUNS_IF_REPEATED:
            return False
        if series.is_further:
            return severity.is_repeated()
        neighbours = self._rooms.neighbours(series.host, nights[0])
        three_nights = self._rooms.last_nights(series, 3)
        if drop and _stays_down(self._rooms.gaps(neighbours, three_nights), _OF_MOST_NEIGHBOURS):
            return True
        own = self._net_of_neighbours(severity, neighbours, nights)
        if own.is_repeated() and not self._recovers_with_many(severity, nights):
            return True
        return drop is not None and severity.is_repeated() and self._fell_with_many(series, three_nights)

    def _luck(self, series: Series, finding: Finding, drop: Drop) -> float:
        """How much of a young level may be a lucky spell, as it stood above what its twins scored."""
        if drop.level_runs >= _RUNS_IF_ABOVE_TWINS or any(cause.text for cause in finding.causes):
            return 0.0
        twins = self._twins_score(series.kind, drop.before.run)
        if twins is None or scores_of(series.points)[-1] > twins + LEAST_GAP:  # then it is simply faster
            return 0.0
        return max(0.0, drop.level - twins - _TWINS_DIFFER)

    def _fell_with_many(self, series: Series, nights: tuple[int, ...]) -> bool:
        """Finds a room by its fall, as a short history picks some wrong neighbours."""
        company = self._rooms.company(series, nights, _has_just_fallen)
        return bool(company) and _stays_down(list(zip(*company, strict=True)), _OF_MOST_THAT_FELL)

    def _net_of_neighbours(
        self, severity: Severity, neighbours: list[Series], nights: tuple[int, ...]
    ) -> Severity:
        around = self._rooms.gaps(neighbours, nights)
        if min(map(len, around)) < _ENOUGH_TO_SHARE:
            return severity
        own = tuple(gap - median(gaps) for gap, gaps in zip(severity.gaps[-2:], around, strict=True))
        return severity._replace(gaps=own)

    def _recovers_with_many(self, severity: Severity, nights: tuple[int, ...]) -> bool:
        """Whether it fell with many, and recovers with them. That finds a room that is not yet learned."""
        first, second = severity.gaps[-2:]
        if second >= _STILL_THERE * first or len(fallen := self._rooms.fallen(nights)) < _ENOUGH_TO_SHARE:
            return False
        they_recover = median(after / before for before, after in fallen) < _STILL_THERE
        return they_recover and second - median(after for _, after in fallen) < _LEAST_ITSELF

    def _find_if_twins_fell(self, kind: object, nights: tuple[int, ...]) -> bool:
        around = self._rooms.gaps(self._twins[kind], nights)
        return all(len(gaps) >= _ENOUGH_TO_SHARE and median(gaps) > _OF_MOST_TWINS for gaps in around)

    def _find_twins_score(self, kind: object, run: int) -> float | None:
        """The median of their newest scores as of that run, if there are enough."""
        pasts = (
            twin.points[: bisect_right(twin.points, run, key=lambda p: p.run)] for twin in self._twins[kind]
        )
        scores = [score for past in pasts for score in scores_of(past[-1:])]
        return median_score(scores) if len(scores) >= _ENOUGH_TO_SHARE else None
