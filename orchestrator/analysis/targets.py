"""Which results a target, HOST[:DEVICE][@LABEL], stands for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..axes import spelled_out
from ..errors import BadInput
from ..records import IMPORTED, Case, Cell, format_params
from ..text import clean, suggest
from .results import Result


def spell(host: str, device: str | None = None, label: str | None = None) -> str:
    return host + (f":{device}" if device else "") + (f"@{label}" if label else "")


def name(cell: Cell) -> str:
    """The target that names this cell's host, device and label."""
    return spell(cell.host, cell.device, cell.label)


def case_name(cell: Cell) -> str:
    quick = "(quick)" if cell.run.quick else ""
    imported = "(imported)" if cell.version == IMPORTED else ""
    return " ".join(filter(None, [cell.workload, format_params(cell.params), quick, imported]))


def titles(cells: Sequence[Cell]) -> list[str]:
    """Each cell's workload, with the parameters that tell it from the others."""
    seen: dict[tuple[str, str], set[object]] = {}
    kinds = [dict(each) for each in {cell.case.params for cell in cells}]
    full = [(cell.workload, spelled_out(cell.params, kinds)) for cell in cells]
    for workload, params in full:
        for name, value in params.items():
            seen.setdefault((workload, name), set()).add(value)
    varying = ({n: v for n, v in params.items() if len(seen[workload, n]) > 1} for workload, params in full)
    return [
        clean(f"{cell.workload} {format_params(params)}".strip())
        for cell, params in zip(cells, varying, strict=True)
    ]


def matching(target: str, results: Iterable[Result]) -> list[Result]:
    """Every result that the target names, on all devices if it names none."""
    results = list(results)
    # Host names and labels may hold ':' and '@', so spell out each result instead of splitting the text.
    for with_label in (True, False):
        for with_device in (False, True):
            found = [r for r in results if _spelling(r.cell, with_device, with_label) == target]
            states = sorted({spell(r.cell.host, label=r.cell.label) for r in found})
            if len(states) > 1:
                raise BadInput(f"'{target}' has only labelled results. Name one of: {', '.join(states)}.")
            if found:
                return found
    if not results:
        raise BadInput("There are no results yet. Measure something with `orch run`, or use `orch import`.")
    known = (_spelling(r.cell, with_device, True) for r in results for with_device in (False, True))
    raise BadInput(f"No result matches '{target}'. {hint(target, known)}")


def hint(target: str, known: Iterable[str]) -> str:
    """What to tell a user whose target is none of the known ones."""
    return f"A target is HOST[:DEVICE][@LABEL]. {suggest(target, sorted(set(known)))}"


def resolve(target: str, results: Iterable[Result]) -> dict[Case, Result]:
    """One result per case. With no device named: per workload the first GPU with a result, else the CPU."""
    by_workload: dict[str, list[Result]] = defaultdict(list)
    for result in matching(target, results):
        by_workload[result.cell.workload].append(result)
    chosen: dict[Case, Result] = {}
    for candidates in by_workload.values():
        candidates.sort(key=lambda result: result.cell.run.recency, reverse=True)
        candidates.sort(key=_preference)
        on_gpu = bool(candidates[0].cell.gpu_indexes)
        for result in candidates:
            # A CPU figure never fills in for a case that the GPU failed or skipped.
            if bool(result.cell.gpu_indexes) == on_gpu:
                chosen.setdefault(result.cell.case, result)
    return chosen


def _spelling(cell: Cell, with_device: bool, with_label: bool) -> str:
    return spell(cell.host, cell.device if with_device else None, cell.label if with_label else None)


def _preference(result: Result) -> tuple[bool, bool, bool, int, list[int]]:
    """A table's figure names no device and has only the date of its import, so what was measured wins."""
    cell, cards = result.cell, result.cell.gpu_indexes
    return not cell.values, not cards, not cell.device, len(cards), cards
