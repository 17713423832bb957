"""Thins old samples and removes old logs. No result, trial or probe is ever deleted."""

from ..analysis.thinning import thinned
from ..records import Run
from ..store import Store, rows

_TOPIC = "thinned"
_DAY = 86400
_CELLS_AT_ONCE = 50  # bounds memory, and how long other writers wait
REMOVED_LOG = "(This log was removed by the inventory's retention.logs_days.)\n"


def thin(store: Store, samples_days: int | None, logs_days: int | None, now: float) -> None:
    """None keeps for ever. Each run is worked through once; the file reuses the space that is freed."""
    done = store.notes(_TOPIC)
    for run in store.runs():
        for what, days, work in (("samples", samples_days, _thin_samples), ("logs", logs_days, _remove_logs)):
            key = f"{run.id} {what}"
            if (
                days is not None
                and run.finished
                and max(run.finished, run.time) < now - days * _DAY
                and key not in done
            ):
                work(store, run)
                store.set_note(_TOPIC, key, True)


def _thin_samples(store: Store, run: Run) -> None:
    cells = store.cells(run)
    while cells:
        batch, cells = cells[:_CELLS_AT_ONCE], cells[_CELLS_AT_ONCE:]
        store.load_traces(batch)
        changes = [
            (rows.dump(trial.steps), rows.dump(trial.samples), cell.id, trial.number)
            for cell in batch
            for trial in thinned(cell) or []
        ]
        with store.transaction() as db:
            db.executemany("UPDATE traces SET steps = ?, samples = ? WHERE cell = ? AND number = ?", changes)


def _remove_logs(store: Store, run: Run) -> None:
    with store.transaction() as db:
        db.execute(
            "UPDATE traces SET log = ?1 WHERE length(log) > length(?1) AND cell IN "
            "(SELECT cells.id FROM cells JOIN machines ON machines.id = cells.machine WHERE run = ?2)",
            (REMOVED_LOG, run.id),
        )
