"""The verdicts on a cell that spanned machines: each node is judged as if alone, and the worst is named.

A trial's `details["node_names"]` lists the nodes. The first one's samples are the trial's own, and each
other's are in `samples["nodes"][name]`, with its probe and with the timed span by its own clock.
"""

from dataclasses import replace

from ..agent.protocol.probe import Probe
from ..records import Cell, Json, Trial
from ..text import clean
from . import energy, fairness, throttle
from .energy import Energy
from .sampled import listing, mapping, number
from .throttle import Throttle


def count(cell: Cell) -> int:
    return max(1, len(_names(cell)))


def judge(cell: Cell) -> Throttle:
    if count(cell) == 1:
        return throttle.judge(cell)
    parts = _split(cell)
    verdicts = {name: throttle.judge(part) for name, part in parts.items()}
    slowed = [name for name, verdict in verdicts.items() if verdict.kind not in ("none", "unknown")]
    blind = [name for name, verdict in verdicts.items() if verdict.kind == "unknown"]
    if not slowed and not blind:
        return Throttle("none", 0.0, f"no lasting throttling on any of {len(parts)} nodes")
    name = max(slowed or blind, key=lambda name: (verdicts[name].fault, verdicts[name].share or 0))
    worst, others = verdicts[name], [other for other in slowed or blind if other != name]
    also = f"; also {', '.join(others[:5])}{', ...' * (len(others) > 5)}" if others else ""
    # The report draws the spans on the first node's timeline.
    pairs = zip(cell.trials, parts[name].trials, strict=True)
    shifts = {ours.number: _start(ours) - _start(theirs) for ours, theirs in pairs}
    spans = {n: [(a + shifts[n], b + shifts[n]) for a, b in found] for n, found in worst.spans.items()}
    return replace(worst, evidence=f"{name}: {worst.evidence}{also}", spans=spans)


def warnings(cell: Cell) -> list[Json]:
    if count(cell) == 1:
        return fairness.warnings(cell)
    nodes_by_warning: dict[tuple[str, str], list[str]] = {}
    for name, part in _split(cell).items():
        for warning in fairness.warnings(part):
            nodes_by_warning.setdefault((warning["kind"], warning["message"]), []).append(name)
    return [
        {"kind": kind, "message": f"{', '.join(names)}: {message}"}
        for (kind, message), names in nodes_by_warning.items()
    ]


def measure_energy(cell: Cell) -> Energy | None:
    """Of all its nodes, or unknown."""
    if count(cell) == 1:
        return energy.measure(cell)
    each = [used for used in map(energy.measure, _split(cell).values()) if used]
    if len(each) < count(cell):
        return None
    return Energy(sum(used.joules for used in each), sum(used.watts for used in each), each[0].covers)


def _names(cell: Cell) -> list[str]:
    if cell.params.get("nodes", 1) == 1:
        return []
    return [str(name) for name in listing(mapping(cell.details).get("node_names"))]


def _split(cell: Cell) -> dict[str, Cell]:
    first, *others = _names(cell)
    parts = {clean(first): cell}
    for name in others:
        seen = [mapping(mapping(mapping(trial.samples).get("nodes")).get(name)) for trial in cell.trials]
        probe = next(
            (Probe.parse(mapping(node["probe"]), lenient=True) for node in seen if node.get("probe")), None
        )
        # The details name the first node's cards, and the steps are on its clock.
        details = {"device": mapping(cell.details).get("device")}
        trials = [
            replace(
                trial, span=node.get("span"), samples=mapping(node.get("samples")), details=details, steps=[]
            )
            for trial, node in zip(cell.trials, seen, strict=True)
        ]
        parts[clean(name)] = replace(cell, machine=replace(cell.machine, probe=probe), trials=trials)
    return parts


def _start(trial: Trial) -> float:
    return number(next(iter(listing(trial.span)), None)) or 0
