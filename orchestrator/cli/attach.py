from functools import cache
from typing import Annotated

import typer

from ..records import Run
from ..store import Store
from ..text import listing
from . import summary
from .context import Workspace, err

app = typer.Typer()
RunName = Annotated[str, typer.Argument(metavar="[RUN]", help="A number from `orch runs`.")]


@app.command()
def attach(ctx: typer.Context, run: RunName = "last") -> None:
    """Follow a run and collect its results; start the hosts that were not started. Ctrl-C cancels it."""
    from ..run.start import resume

    workspace: Workspace = ctx.obj
    store = workspace.store()
    found = store.find_run(run)
    mention_other_runs(store, found)
    say_once = cache(lambda: err.print(f"Another orch is following run {found.name}; waiting for its end."))
    ending = resume(store, found, workspace.inventory, workspace.ssh_config, say_once)
    summary.close(store, store.find_run(found.name), ending.interrupted, ending.leaks)


def mention_other_runs(store: Store, meant: Run) -> None:
    """`last` is the newest run, which need not be the one that is still going."""
    if going := [run.name for run in store.runs() if not (run.finished or run.source or run.id == meant.id)]:
        err.print(f"Other runs that have not ended: {listing(going, 20)}. Name one by its number.")
