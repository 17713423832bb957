"""A controller's clock that is wrong."""

from pathlib import Path

from orchestrator.store import Store

from . import needs


def shifted(orch, offset):
    """Options for a call of `orch` whose clock is off by an offset such as "-3y" or "+20d".

    Not for `orch run`: under libfaketime 0.9.10, either Python's sleeps fail or its timed waits hang.
    """
    needs.program("faketime")
    library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
    faked = {"LD_PRELOAD": str(library), "FAKETIME": offset, "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    return {"env": {**orch.env, **faked, "NO_FAKE_STAT": "1"}}


def misdate(folder, days):
    """Dates the store's last run as a clock that was off by that many days would have."""
    store = Store(folder)
    with store.transaction() as db:
        db.execute(
            "UPDATE runs SET started = started + ?1, finished = finished + ?1 "
            "WHERE id = (SELECT max(id) FROM runs)",
            (days * 86400,),
        )
    store.close()
