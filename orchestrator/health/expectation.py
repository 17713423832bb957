"""A host against the `expect:` of its inventory entry."""

import math
from collections.abc import Iterator
from itertools import takewhile

from ..analysis import sampled
from ..analysis.results import Result
from ..inventory import Expect
from ..store.history import Cells
from ..store.trends import Series, Visit
from ..text import short_number
from .finding import Finding

_ISA_LOOKBACK = 30  # each step back reads a whole probe


def find(host: str, expect: Expect, visits: list[Visit], own: list[Series], cell: Cells) -> Iterator[Finding]:
    probed = [visit for visit in reversed(visits) if visit.hardware]

    def finding(topic: str, message: str, streak: list[Visit]) -> Finding:
        return Finding(
            host, None, None, None, "expectation", message, streak[-1].time, None, topic, streak[0].cell
        )

    def cards(visit: Visit) -> int:
        return len(visit.hardware.cards) if visit.hardware else 0

    def lacking(visit: Visit) -> list[str]:
        flags = sampled.probe(cell(visit.cell)).cpu.isa
        return [flag for flag in expect.isa if flag not in flags]

    if expect.gpus is not None and (streak := list(takewhile(lambda v: cards(v) != expect.gpus, probed))):
        message = (
            f"GPUs: {cards(streak[0])}, but the inventory expects {expect.gpus}. Check the cards and driver."
        )
        yield finding("gpus", message, streak)
    if expect.isa and (streak := list(takewhile(lacking, probed[:_ISA_LOOKBACK]))):
        message = (
            f"The CPU does not show {', '.join(lacking(streak[0]))}, which the inventory expects. "
            "Firmware or a hypervisor may hide it."
        )
        yield finding("isa", message, streak)
    for workload, least in expect.at_least.items():
        for series in _judged([s for s in own if s.case.workload == workload and s.scored()]):
            if found := _below(series, least, cell):
                yield found


def _judged(candidates: list[Series]) -> list[Series]:
    """Per label and device, the best parameter set of its newest run.

    The bound is for full results on GPUs. CPU results and quick ones count only where there are no others.
    """
    candidates = [s for s in candidates if s.device != "cpu"] or candidates
    candidates = [s for s in candidates if not s.case.quick] or candidates
    candidates.sort(key=lambda series: (series.scored()[-1].run, series.scored()[-1].score))
    return list({(series.label, series.device): series for series in candidates}.values())


def _below(series: Series, least: float, cell: Cells) -> Finding | None:
    points = series.scored()
    now = cell(points[-1].cell)
    value, sign = Result(now).value, 1 if now.higher_is_better else -1
    if value is None or least <= 0 or sign * (value - least) >= 0:
        return None
    bound = sign * math.log(least)
    streak = list(takewhile(lambda point: (point.score or 0) < bound, reversed(points))) or points[-1:]
    message = (
        f"{short_number(value)} {now.unit}, but the inventory expects at {'least' if sign > 0 else 'most'} "
        f"{short_number(least)}.{' Quick runs score worse than full ones.' if now.run.quick else ''}"
    )
    return Finding.about(now, "expectation", message, streak[-1].time)
