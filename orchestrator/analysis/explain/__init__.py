"""Why one result is slower than another. `gap.py` has what `orch explain` and the report share."""

from typing import NamedTuple

from ...axes import SETTINGS
from ...errors import BadInput
from ...records import Case
from ...store import Store
from .. import targets
from ..ceilings import Ceilings
from ..compare import Verdict, against, compare
from ..old_figures import changed_notes
from ..results import Result, latest
from . import advice, wording
from .advice import Step
from .side import Side, ceilings_by_target


class Explanation(NamedTuple):
    cases: list[tuple[str, list[str]]]  # each one's name, and its lines
    unmatched: dict[str, list[str]]  # by target, the workloads and cases that only it has run
    notes: dict[str, str]  # by host
    steps: list[Step]


def explain(store: Store, first: str, second: str) -> Explanation:
    """The same, whichever of the two targets is named first."""
    cells = store.cells()
    results, ceilings = latest(cells), Ceilings(cells)
    names = sorted((first, second))
    ours, theirs = (targets.resolve(name, results) for name in names)
    if not (pairs := _pairs(ours, theirs)):
        raise BadInput(f"'{first}' and '{second}' have no workload in common. Run one on both.")
    if not (pairs := [(a, b) for a, b in pairs if a is not b]):
        raise BadInput(f"'{first}' and '{second}' are the same results. Name another host, device or label.")
    everything, pairs = pairs, [(a, b) for a, b in pairs if not _is_outdone(a, b, ours, theirs)]
    paired = dict.fromkeys(result for pair in pairs for result in pair)
    store.load_traces(result.cell for result in paired)
    own = ceilings_by_target(results)
    sides = {
        r: Side(r, ceilings.usage(r.cell), own.get(targets.name(r.cell), ()), cases=cases)
        for cases in (ours, theirs)
        for r in cases.values()
        if r in paired
    }
    told = [wording.of(sides[a], sides[b]) for a, b in pairs]
    passed_over = {result for pair in everything for result in pair if result not in paired}
    only = _only(ours, theirs, passed_over), _only(theirs, ours, passed_over)
    newest_last = sorted((result.cell for result in paired), key=lambda cell: cell.run.recency)
    newest = {cell.host: cell for cell in newest_last}
    notes = {host: cell.machine.notes for host, cell in newest.items()}
    for cell in newest_last:
        if changed := changed_notes(cell, newest[cell.host]):
            notes[cell.host] = f"{notes[cell.host]}; but for {cell.workload}, {'; '.join(changed)}"
    widest_first = sorted(told, key=lambda each: each.width, reverse=True)
    return Explanation(
        [(each.title, each.lines) for each in told],
        {name: found for name, found in zip(names, only, strict=True) if found},
        {host: text for host, text in sorted(notes.items()) if text},
        advice.in_order(advice.without_swaps([(each.first_is_slower, each.steps) for each in widest_first])),
    )


def _pairs(ours: dict[Case, Result], theirs: dict[Case, Result]) -> list[tuple[Result, Result]]:
    """Each result of either side with the other's result for its case, or else with the nearest one."""
    forth = [(a, b) for a in ours.values() if (b := against(a, theirs).baseline)]
    back = [(a, b) for b in theirs.values() if (a := against(b, ours).baseline)]
    places = {name: place for place, name in enumerate(dict.fromkeys(case.workload for case in ours))}
    return sorted(dict.fromkeys(forth + back), key=lambda pair: places[pair[0].cell.workload])


def _is_outdone(a: Result, b: Result, ours: dict[Case, Result], theirs: dict[Case, Result]) -> bool:
    """Whether one is a further setting, no better than a case in which both sides have a result."""
    further, other, own = (b, a, theirs) if a.cell.case in theirs else (a, b, ours)
    matched = own.get(other.cell.case)
    if not matched or matched is further or matched is other:
        return False
    both = [compare(further, each, SETTINGS) for each in (other, matched)]
    return all(each.speedup for each in both) and any(each.verdict is not Verdict.FASTER for each in both)


def _only(own: dict[Case, Result], other: dict[Case, Result], passed_over: set[Result]) -> list[str]:
    shared = {case.workload for case in other}
    workloads = dict.fromkeys(case.workload for case in own if case.workload not in shared)
    return [*workloads, *(targets.case_name(result.cell) for result in own.values() if result in passed_over)]
