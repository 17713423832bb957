"""What the scripts know of an entry: its value for the charts, and the rest for its dialog."""

from collections import defaultdict
from pathlib import PurePath

from ..agent.protocol.record import is_number
from ..agent.protocol.samples import reading
from ..analysis import fairness, nodes, ratings
from ..analysis.sampled import mapping
from ..analysis.table_runs import is_table, when
from ..records import FAILURES, Cell, Json, format_params
from ..store.trends import MetricSpec
from ..text import amount, commas, dollars, exact_duration, memory_size, percent, short_number
from .matrix import MatrixEntry
from .metrics import PEAK_MEMORY
from .privacy import Scrubber
from .wording import as_shown, estimate, rounded

LOG_LINES, MOST_CHARACTERS = 30, 4000
MOST_DETAILS, DEEPEST, MOST_NODES = 60, 5, 64
OF_NODES = {"node_names", "node_step_seconds", "slowest_node"}
SHOWN_ELSEWHERE = {"phases", "libraries", "blas", "epoch_seconds", "device", "gpu_uuids"}


def of(entry: MatrixEntry, metric_ids: dict[MetricSpec, int], scrubber: Scrubber) -> Json:
    cell, result, node_rows = entry.cell, entry.result, _node_rows(entry.cell, entry.details)
    last_failure = next((t for t in reversed(cell.trials) if t.status in FAILURES), None)
    # Scrubbed before it is cut, or the cut could leave half a secret that no rule knows.
    log = scrubber.text(last_failure.log) if last_failure else ""
    elsewhere = SHOWN_ELSEWHERE | OF_NODES if node_rows else SHOWN_ELSEWHERE
    if PEAK_MEMORY in entry.metrics:
        elsewhere = elsewhere | {"peak_memory_bytes"}
    if entry.figure("compile_seconds"):
        elsewhere = elsewhere | {"compile_seconds"}
    if fairness.chosen_precision(cell):
        elsewhere = elsewhere | {"precision"}
    phases = mapping(entry.details.get("phases"))
    rare = {
        "throttled": bool(cell.values) and result.throttle.fault,
        "outdated": bool(entry.outdated),
        "hardware": entry.hardware != entry.row.hardware and entry.hardware,
        "nodes": node_rows,
        "metrics": [{"id": metric_ids[metric], **estimate(found)} for metric, found in entry.metrics.items()],
        "readings": _readings(cell),
    }
    return {
        "row": entry.row.id,
        "column": entry.column.id,
        **estimate(result),
        **{name: value for name, value in rare.items() if value},
        "status": cell.status.value,
        "reason": cell.reason,
        "notes": _notes(entry),
        "facts": _facts(entry) + _reported(entry.details, elsewhere, scrubber),
        "trials": [
            [t.number, t.status.value, as_shown(t.value), rounded(t.seconds), t.reason] for t in cell.trials
        ],
        "phases": [[name, rounded(s)] for name, s in phases.items() if is_number(s) and s >= 0][
            :MOST_DETAILS
        ],
        "log": "\n".join(log.splitlines()[-LOG_LINES:])[-MOST_CHARACTERS:],
        "reproduce": cell.reproduce,
    }


def _readings(cell: Cell) -> list[list[object]]:
    """Each further metric's name, unit and value in each trial, also where the cell has no result."""
    found: dict[tuple[str, str], list[float | None]] = defaultdict(lambda: [None] * len(cell.trials))
    for index, trial in enumerate(cell.trials):
        for name, each in trial.metrics.items():
            found[name, each.unit][index] = as_shown(each.value)
    return [[*metric, values] for metric, values in found.items()]


def _node_rows(cell: Cell, details: Json) -> list[list[str]]:
    """A row for each node, slowest first: its name, its hardware and its time for a step."""
    steps = mapping(details.get("node_step_seconds"))
    rows = []
    for name in sorted(nodes.names(cell), key=lambda name: -(reading(steps.get(name)) or 0))[:MOST_NODES]:
        probe, seconds = nodes.probe(cell, name), reading(steps.get(name))
        models = [probe.cpu.model, *(card.name for card in probe.cards(cell.gpu_indexes))] if probe else []
        slowest = " (slowest)" if name == details.get("slowest_node") else ""
        rows.append([name, commas(*models), exact_duration(seconds) + slowest if seconds else ""])
    return rows


def _notes(entry: MatrixEntry) -> list[list[str]]:
    throttle, notes = entry.result.throttle, entry.troubles
    if throttle.throttled:
        share = f" for {percent(throttle.share)} of the timed span" if throttle.share else ""
        notes.append([f"{throttle.kind} throttle{share}", throttle.evidence or ""])
    return notes + [[warning.kind.replace("-", " "), warning.message] for warning in entry.warnings]


def _facts(entry: MatrixEntry) -> list[list[str]]:
    cell, result = entry.cell, entry.result
    good, energy, unit = bool(cell.values), result.energy, entry.column.unit
    low, high, older = result.ci_low, result.ci_high, entry.last_good
    lost, usage = result.throttle.speed_lost, entry.usage
    facts = {
        "95 % interval": low is not None and f"{short_number(low)} to {amount(high or 0, unit)}",
        "Last good result": older and f"{amount(older.value or 0, unit)}, {when(older.cell.run)}",
        "Time per epoch": (seconds := entry.figure("epoch_seconds")) and exact_duration(seconds),
        "Share of its rating": (rating := ratings.of(cell)) and rating.describe(),
        "Arithmetic ceiling": usage and usage.arithmetic and usage.arithmetic.describe(),
        "Memory ceiling": usage and usage.memory and usage.memory.describe(),
        "Which ceiling binds": usage and usage.verdict,
        "Precision": (chosen := fairness.chosen_precision(cell)) and f"{chosen}, chosen by auto",
        "Compile time": (seconds := entry.figure("compile_seconds")) and exact_duration(seconds),
        "Throttle": good
        and {"none": "none", "unknown": "unknown: no sensor could tell"}.get(result.throttle.kind),
        "Speed lost, estimated": lost and percent(lost),
        "Energy per trial": energy and f"{short_number(energy.joules, 3)} J ({energy.covers})",
        "Cost": result.cost_usd and dollars(result.cost_usd),
        "Run": f"{cell.run.name}, {when(cell.run)}",
        "Imported from": cell.run.source and PurePath(cell.run.source).name,
        "Its row's notes": is_table(cell.run) and cell.machine.notes,
        "Settings": format_params(cell.params),
        "Workload version": cell.version,
        "Image": cell.environment and cell.environment.image,
        **entry.software,
    }
    return [[name, str(text)] for name, text in facts.items() if text]


def _reported(details: Json, elsewhere: set[str], scrubber: Scrubber) -> list[list[str]]:
    reported = []
    for name, value in details.items():
        if name in elsewhere or value in (None, [], {}):
            continue
        text = memory_size(value) if name.endswith("_bytes") and is_number(value) else _text(value, scrubber)
        if name in ("operations_per_step", "bytes_per_step") and is_number(value):
            text = short_number(value, 3)
        title = scrubber.text(name).removesuffix("_bytes").replace("_", " ")
        reported.append([title[:100], scrubber.detail(name, value, text)[:300]])
    return reported[:MOST_DETAILS]


def _text(value: object, scrubber: Scrubber, depth: int = 0) -> str:
    if depth > DEEPEST:
        return "…"
    if isinstance(value, dict):
        return ", ".join(
            f"{name}: {scrubber.detail(name, item, _text(item, scrubber, depth + 1))}"
            for name, item in value.items()
            if item is not None
        )
    if isinstance(value, list):
        return ", ".join(_text(item, scrubber, depth + 1) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return short_number(value) if is_number(value) else str(value)
