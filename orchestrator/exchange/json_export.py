"""The JSON export: each cell with its verdicts, and all that another store needs to judge it again."""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from ..analysis.results import Result
from ..records import Cell, Json, Machine, Run, Trial
from ..store import Store

_BATCH = 200
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")


def judged(store: Store, cells: list[Cell]) -> Iterator[Result]:
    """Each cell with its traces loaded. They are dropped again, so memory does not grow with them."""
    for start in range(0, len(cells), _BATCH):
        batch = cells[start : start + _BATCH]
        store.load_traces(batch)
        for cell in batch:
            yield Result(cell)
            for trial in cell.trials:
                trial.steps, trial.samples, trial.log = [], {}, ""


def summary(result: Result) -> Json:
    """What every format says about a cell."""
    cell, energy = result.cell, result.energy
    fields = {
        "run": cell.run.name,
        "started": cell.run.started,
        "host": cell.host,
        "label": cell.label,
        "device": cell.device,
        "workload": cell.workload,
        "version": cell.version,
        "params": cell.params,
        "quick": cell.run.quick,
        "status": str(cell.status),
        "reason": cell.reason,
        "metric": cell.metric,
        "unit": cell.unit,
        "higher_is_better": cell.higher_is_better,
        "value": result.value,
        "ci_low": result.ci_low,
        "ci_high": result.ci_high,
        "throttle": str(result.throttle.kind),
        "warnings": result.warnings,
        "energy_j": energy.joules if energy else None,
        "cost_usd": result.cost_usd,
        "runtime": cell.runtime,
        "environment": cell.environment.to_json() if cell.environment else {},
        "machine_id": cell.machine.rental and cell.machine.rental.machine_id,
        "source": cell.run.source,
        "details": cell.details,
    }
    return without_logins(fields)


def document(results: Iterable[Result]) -> Json:
    runs: dict[int, Json] = {}
    cells = []
    for result in results:
        cell = result.cell
        run = runs.setdefault(cell.run.id, _run(cell.run))
        if cell.host not in run["hosts"]:
            run["hosts"][cell.host] = without_logins(_machine(cell.machine))
        own = without_logins({"recorded_warnings": cell.warnings, "reproduce": cell.reproduce})
        cells.append(summary(result) | own | {"trials": [_trial(trial) for trial in cell.trials]})
    return {"cells": cells, "runs": list(runs.values())}


def without_logins(value: Any) -> Any:
    """A copy with no user:password in any URL, such as that of a private package index."""
    if isinstance(value, str):
        return _URL_LOGIN.sub("", value) if "@" in value else value
    if isinstance(value, dict):
        return {key: without_logins(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_logins(item) for item in value]
    return value


def _run(run: Run) -> Json:
    fields = asdict(run)
    del fields["id"]
    return {"run": run.name, **fields, "hosts": {}}


def _machine(machine: Machine) -> Json:
    """Exports are passed around, so the way to log in stays at home."""
    rental = machine.rental and {k: v for k, v in asdict(machine.rental).items() if k != "borrowed"}
    return {
        "probe": machine.probe,
        "tags": machine.tags,
        "notes": machine.notes,
        "usd": machine.usd,
        "usd_per_hour": machine.usd_per_hour,
        "rental": rental,
    }


def _trial(trial: Trial) -> Json:
    """All but the log, which may hold whatever a workload printed."""
    fields = {
        "number": trial.number,
        "status": str(trial.status),
        "value": trial.value,
        "seconds": trial.seconds,
        "reason": trial.reason,
        "span": trial.span,
        "details": trial.details,
        "warnings": trial.warnings,
    }
    return without_logins(fields) | {"trace": _pack(trial)}


def _pack(trial: Trial) -> str | None:
    # Thinning the samples could change a verdict; as indented JSON they would dwarf everything else.
    if not trial.steps and not trial.samples:
        return None
    text = json.dumps({"steps": trial.steps, "samples": trial.samples}, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode())).decode()
