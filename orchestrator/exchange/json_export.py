"""The JSON export: each cell with its verdicts, and all that another store needs to judge it again."""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from ..agent.protocol.samples import Samples
from ..analysis.results import Result
from ..records import Cell, Json, Machine, Run, Trial
from ..redact import Secrets
from ..store import Store

_BATCH = 200


def judged(store: Store, cells: list[Cell]) -> Iterator[Result]:
    """Each cell with its traces loaded. They are dropped again, so memory does not grow with them."""
    for start in range(0, len(cells), _BATCH):
        batch = cells[start : start + _BATCH]
        store.load_traces(batch)
        for cell in batch:
            yield Result(cell)
            for trial in cell.trials:
                trial.steps, trial.samples, trial.log = [], Samples(), ""


def summary(result: Result, secrets: Secrets) -> Json:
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
    return secrets.data(fields)


def document(results: Iterable[Result], secrets: Secrets) -> Json:
    runs: dict[int, Json] = {}
    cells = []
    for result in results:
        cell = result.cell
        if cell.run.id not in runs:
            runs[cell.run.id] = secrets.data(_run(cell.run))
        run = runs[cell.run.id]
        host = secrets.data(cell.host, "host")
        if host not in run["hosts"]:
            run["hosts"][host] = secrets.data(_machine(cell.machine))
        own = secrets.data({"recorded_warnings": cell.warnings, "reproduce": cell.reproduce})
        cells.append(
            summary(result, secrets) | own | {"trials": [_trial(trial, secrets) for trial in cell.trials]}
        )
    return {"cells": cells, "runs": list(runs.values())}


def _run(run: Run) -> Json:
    fields = asdict(run)
    del fields["id"], fields["corrected"]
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


def _trial(trial: Trial, secrets: Secrets) -> Json:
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
    return secrets.data(fields) | {"trace": _pack(trial, secrets)}


def _pack(trial: Trial, secrets: Secrets) -> str | None:
    # Thinning the samples could change a verdict; as indented JSON they would dwarf everything else.
    if not trial.steps and not trial.samples:
        return None
    text = json.dumps(
        {"steps": trial.steps, "samples": secrets.data(trial.samples.to_json())}, separators=(",", ":")
    )
    return base64.b64encode(zlib.compress(text.encode())).decode()
