"""The other machines of a cell that spanned several. See analysis/nodes.py for how they are stored."""

from ..analysis.sampled import listing, mapping, number
from ..records import Cell, Json, Trial
from .wording import duration

MOST_LISTED, MOST_DRAWN = 64, 3


def names(cell: Cell) -> list[str]:
    if cell.params.get("nodes", 1) == 1:
        return []
    return [name for name in listing(cell.details.get("node_names")) if isinstance(name, str)]


def record(trial: Trial, name: str) -> Json:
    return mapping(mapping(trial.samples.get("nodes")).get(name))


def drawn(cell: Cell, evidence: str | None) -> list[str]:
    """Of the nodes after the first, the few for the timeline: the throttled, the slowest, then any."""
    slowest = cell.details.get("slowest_node")
    others = names(cell)[1:]
    others.sort(key=lambda name: (not (evidence or "").startswith(f"{name}: "), name != slowest))
    return others[:MOST_DRAWN]


def table(cell: Cell) -> list[list[str]]:
    """Name, hardware and time for a step; slowest first."""
    known, steps = names(cell), mapping(cell.details.get("node_step_seconds"))
    rows = []
    for name in sorted(known, key=lambda name: -(number(steps.get(name)) or 0))[:MOST_LISTED]:
        probes = (
            [cell.machine.probe] if name == known[0] else [record(t, name).get("probe") for t in cell.trials]
        )
        probe = mapping(next(filter(None, probes), None))
        cards = [
            mapping(card).get("name")
            for i, card in enumerate(listing(probe.get("gpus")))
            if i in cell.gpu_indexes
        ]
        parts = [part for part in (mapping(probe.get("cpu")).get("model"), *cards) if isinstance(part, str)]
        seconds = number(steps.get(name))
        slowest = " (slowest)" if name == cell.details.get("slowest_node") else ""
        rows.append([name, ", ".join(dict.fromkeys(parts)), duration(seconds) + slowest if seconds else ""])
    return rows
