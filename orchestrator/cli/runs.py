from collections import Counter

import typer

from ..store.ongoing import Ongoing
from ..text import clean, moment
from .context import Workspace, err, out
from .summary import plain_table, way_on

app = typer.Typer()


@app.command()
def runs(ctx: typer.Context) -> None:
    """List the runs in the store, oldest first."""
    workspace: Workspace = ctx.obj
    store = workspace.store()
    if not (found := store.runs()):
        err.print("No runs yet. Start one with `orch run --quick`.")
        return
    table = plain_table("run", "started", "state", "hosts", "cells", "notes")
    unattended = []
    for run in found:
        ongoing = Ongoing(store, run)
        hosts, statuses = ongoing.tally()
        notes = [run.label, run.suite and f"suite {run.suite}", run.quick and "quick", run.source]
        if (state := _state(ongoing)) == "detached":
            unattended.append(ongoing)
        table.add_row(
            run.name,
            moment(run.started),
            state,
            str(hosts),
            ", ".join(f"{amount} {status}" for status, amount in Counter(statuses).most_common()),
            clean(", ".join(note for note in notes if note)),
        )
    out.print(table, soft_wrap=False)
    for advice in filter(None, map(way_on, unattended)):
        err.print(advice)


def _state(ongoing: Ongoing) -> str:
    if ongoing.run.source:
        return "imported"
    if ongoing.unfinished():
        return "running" if ongoing.is_controlled() else "detached"
    return "cancelled" if ongoing.cancelled else "finished"
