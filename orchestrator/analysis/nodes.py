"""The verdicts on a cell that spanned machines: each node is judged as if alone, and the worst is named.

A trial's `details["node_names"]` lists the nodes. The first one's samples are the trial's own, and each
other's are in `samples.nodes`.
"""

from dataclasses import replace

from ..agent.protocol.notice import Notice
from ..agent.protocol.probe import Probe
from ..agent.protocol.samples import NodeSamples
from ..records import Cell, Trial
from ..text import clean
from . import energy, fairness, throttle
from .energy import Energy
from .sampled import listing, reported
from .throttle import Throttle


def names(cell: Cell) -> list[str]:
    """The nodes that a cell spanned; none if it ran on one machine."""
    if cell.params.get("nodes", 1) == 1:
        return []
    return [name for name in listing(reported(cell, "node_names")) if isinstance(name, str)]


def count(cell: Cell) -> int:
    return max(1, len(names(cell)))


def probe(cell: Cell, name: str) -> Probe | None:
    """The probe of one of the cell's nodes."""
    if name == names(cell)[0]:
        return cell.machine.probe
    return next((node.probe for t in cell.trials if (node := t.samples.nodes.get(name)) and node.probe), None)


def clock_offset(trial: Trial, name: str) -> float | None:
    """What to add to another node's times to put them on the first node's clock."""
    node = trial.samples.nodes.get(name)
    return trial.span[0] - node.span[0] if trial.span and node and node.span else None


def judge(cell: Cell) -> Throttle:
    if count(cell) == 1:
        return throttle.judge(cell)
    verdicts = {name: throttle.judge(part) for name, part in _split(cell).items()}
    slowed = [name for name, verdict in verdicts.items() if verdict.throttled]
    concerned = slowed or [name for name, verdict in verdicts.items() if verdict.kind == "unknown"]
    if not concerned:
        return Throttle("none", 0.0, f"no lasting throttling on any of {len(verdicts)} nodes")
    name = max(concerned, key=lambda name: (verdicts[name].fault, verdicts[name].share or 0))
    worst, others = verdicts[name], [other for other in concerned if other != name]
    listed = [*others[:5], "..."] if len(others) > 5 else others
    also = f"; also {', '.join(listed)}" if others else ""
    # The report draws the spans on the first node's timeline.
    offsets = {trial.number: clock_offset(trial, name) or 0 for trial in cell.trials}
    spans = {n: [(a + offsets[n], b + offsets[n]) for a, b in found] for n, found in worst.spans.items()}
    return replace(worst, evidence=clean(f"{name}: {worst.evidence}{also}"), spans=spans, node=name)


def warnings(cell: Cell) -> list[Notice]:
    if count(cell) == 1:
        return fairness.warnings(cell)
    nodes_by_warning: dict[Notice, list[str]] = {}
    for name, part in _split(cell).items():
        for warning in fairness.warnings(part):
            nodes_by_warning.setdefault(warning, []).append(clean(name))
    return [Notice(w.kind, f"{', '.join(nodes)}: {w.message}") for w, nodes in nodes_by_warning.items()]


def measure_energy(cell: Cell) -> Energy | None:
    """The energy of all the cell's nodes; None if that of any is unknown."""
    if count(cell) == 1:
        return energy.measure(cell)
    each = [used for used in map(energy.measure, _split(cell).values()) if used]
    if len(each) < count(cell):
        return None
    return Energy(sum(used.joules for used in each), sum(used.watts for used in each), each[0].covers)


def _split(cell: Cell) -> dict[str, Cell]:
    """For each node, the cell as if it had run there alone."""
    first, *others = names(cell)
    parts = {first: cell}
    # The details name the first node's cards, and the steps are on its clock.
    details = {"device": reported(cell, "device")}
    for name in others:
        seen = [trial.samples.nodes.get(name) or NodeSamples() for trial in cell.trials]
        trials = [
            replace(trial, span=node.span, samples=node.samples, details=details, steps=[])
            for trial, node in zip(cell.trials, seen, strict=True)
        ]
        parts[name] = replace(cell, machine=replace(cell.machine, probe=probe(cell, name)), trials=trials)
    return parts
