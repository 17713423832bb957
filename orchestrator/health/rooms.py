"""Which hosts move together from night to night, as those of one room do. It is learned from their scores.

It reads no level and no noise, as those depend on what was accepted of a host.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from itertools import chain, islice
from operator import mul
from statistics import median

from ..store.trends import Series
from .severity import LEAST_CHANGE

_NEIGHBOURS = 15
_FEWEST_HOSTS = 2 * _NEIGHBOURS
_FEWEST_ALIKE = _NEIGHBOURS // 3
_FEWEST_NIGHTS, _MOST_NIGHTS = 5, 60
_FARTHEST = 3  # in usual distances; a fault that two hosts happened to share must not make them neighbours

Gaps = tuple[float, ...]  # of one score, night by night


class Rooms:
    def __init__(self, fleet: list[Series], nights: dict[int, int]) -> None:
        """`nights` has, for each second measurement, the run that it repeats."""
        self._fleet, self._nights = fleet, nights
        self._nearest, self._scores = cache(self._find_nearest), cache(self._read_scores)
        self.fallen, self._usual = cache(self._find_fallen), cache(self._find_usual)

    def neighbours(self, host: str, before: int) -> list[Series]:
        """The scores of the hosts that moved most like this one until that night. None in a small fleet."""
        nearest = self._nearest(host, before)[:_NEIGHBOURS]
        return [series for other in nearest for series in self._by_host[other]]

    def company(self, series: Series, nights: tuple[int, ...], fits: Callable[[Gaps], bool]) -> list[Gaps]:
        """The gaps that fit, from the nearest hosts that have any, however far away those are.

        Empty unless the series fits, and some of its neighbours do: a fault elsewhere says nothing of it.
        """

        def fitting(own: list[Series]) -> list[Gaps]:
            return list(filter(fits, self._gaps_of_each(own, nights)))

        if not fitting([series]):
            return []
        by_host = (fitting(self._by_host[other]) for other in self._nearest(series.host, nights[-2]))
        nearest = list(islice(by_host, _NEIGHBOURS))
        if sum(map(bool, nearest)) < _FEWEST_ALIKE:
            return []
        return [gaps for own in islice(filter(None, chain(nearest, by_host)), _NEIGHBOURS) for gaps in own]

    def last_nights(self, series: Series, count: int) -> tuple[int, ...]:
        return tuple(self._scores(series))[-count:]

    def gaps(self, others: list[Series], nights: tuple[int, ...]) -> list[list[float]]:
        """For each night, how far those that were measured fell below their scores before the first."""
        usual = {each: level for each in others if (level := self._usual(each, nights[0])) is not None}
        return [
            [
                level - score
                for each, level in usual.items()
                if (score := self._scores(each).get(night)) is not None
            ]
            for night in nights
        ]

    def _gaps_of_each(self, own: list[Series], nights: tuple[int, ...]) -> list[Gaps]:
        """Only of the series that were measured on all of the nights."""
        found = (tuple(gap for night in self.gaps([series], nights) for gap in night) for series in own)
        return [gaps for gaps in found if len(gaps) == len(nights)]

    def _find_fallen(self, nights: tuple[int, ...]) -> list[Gaps]:
        """The gaps of all scores that were well below their past on the first night."""
        everyone = [series for own in self._by_host.values() for series in own]
        return [gaps for gaps in self._gaps_of_each(everyone, nights) if gaps[0] > LEAST_CHANGE]

    def _find_usual(self, series: Series, before: int) -> float | None:
        earlier = [score for night, score in self._scores(series).items() if night < before]
        return median(earlier) if earlier else None

    def _find_nearest(self, host: str, before: int) -> list[str]:
        if len(self._by_host) < _FEWEST_HOSTS:
            return []
        nights = [night for night in self._departures[host] if night < before]
        if len(nights) < _FEWEST_NIGHTS:
            return []
        own = [self._departures[host][night] for night in nights]

        def likeness(other: str) -> float:
            departures = self._departures[other]
            theirs = [departures.get(night, 0.0) for night in nights]
            return sum(map(mul, own, theirs)) / (math.hypot(*theirs) or 1)

        return sorted((other for other in self._by_host if other != host), key=likeness, reverse=True)

    @cached_property
    def _by_host(self) -> dict[str, list[Series]]:
        found = defaultdict(list)
        for series in self._fleet:
            if not series.is_further:
                found[series.host].append(series)
        return found

    @cached_property
    def _departures(self) -> dict[str, dict[int, float]]:
        """By host and night, how far its scores lay from their medians, each in its usual distance.

        A room's state lasts, so this shows it better than the moves from night to night do.
        """
        found: dict[str, dict[int, float]] = {}
        for host, own in self._by_host.items():
            total = found[host] = defaultdict(float)
            for scores in filter(None, map(self._scores, own)):
                middle = median(scores.values())
                if usual := median(abs(score - middle) for score in scores.values()):
                    for night, score in scores.items():
                        total[night] += max(-_FARTHEST, min((score - middle) / usual, _FARTHEST))
        return found

    def _read_scores(self, series: Series) -> dict[int, float]:
        points = series.points[-_MOST_NIGHTS:]
        return {self._nights.get(p.run, p.run): p.score for p in points if p.score is not None}
