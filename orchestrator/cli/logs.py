from typing import Annotated

import typer

from ..analysis.targets import titles
from ..text import clean, number
from .attach import RunName
from .context import Workspace, out

app = typer.Typer()


@app.command()
def logs(
    ctx: typer.Context,
    run: RunName = "last",
    hosts: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only these hosts.")] = None,
) -> None:
    """Show what each trial of a run printed, and why a cell has no result."""
    from ..analysis.scope import select_hosts

    workspace: Workspace = ctx.obj
    store = workspace.store()
    cells = store.cells(store.find_run(run))
    if hosts is not None:
        chosen = set(select_hosts(cells, None, hosts))
        cells = [cell for cell in cells if cell.host in chosen]
    store.load_traces(cells)
    for cell, title in zip(cells, titles(cells), strict=True):
        heading = "  ".join(filter(None, [cell.host, cell.device, title, cell.status]))
        out.print(clean(f"== {heading}" + (f": {cell.reason}" if cell.reason else "")), style="bold")
        for trial in cell.trials:
            score = trial.status if trial.value is None else f"{number(trial.value)} {cell.unit}"
            out.print(clean(f"-- trial {trial.number}: {score}"), style="dim")
            if trial.log:
                print(clean(trial.log).rstrip("\n"))
