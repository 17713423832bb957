"""The machines of a cell that spanned several, as the report lists and draws them."""

from ..analysis import nodes
from ..analysis.sampled import mapping, number
from ..analysis.throttle import Throttle
from ..records import Cell
from ..text import exact_duration

MOST_LISTED, MOST_DRAWN = 64, 3


def drawn(cell: Cell, throttle: Throttle) -> list[str]:
    """Of the nodes after the first, the few for the timeline: the throttled, the slowest, then any."""
    if not (others := nodes.names(cell)[1:]):
        return []
    slowest = cell.details.get("slowest_node")
    others.sort(key=lambda name: (name != throttle.node, name != slowest))
    return others[:MOST_DRAWN]


def table(cell: Cell) -> list[list[str]]:
    """A row for each node, slowest first: its name, its hardware and its time for a step."""
    names = nodes.names(cell)
    details = cell.details if names else {}
    steps = mapping(details.get("node_step_seconds"))
    rows = []
    for name in sorted(names, key=lambda name: -(number(steps.get(name)) or 0))[:MOST_LISTED]:
        probe, seconds = nodes.probe(cell, name), number(steps.get(name))
        models = [probe.cpu.model, *(card.name for card in probe.cards(cell.gpu_indexes))] if probe else []
        hardware = ", ".join(dict.fromkeys(filter(None, models)))
        slowest = " (slowest)" if name == details.get("slowest_node") else ""
        rows.append([name, hardware, exact_duration(seconds) + slowest if seconds else ""])
    return rows
