from typing import Annotated

import typer

from ..errors import Unreachable
from ..store.ongoing import Ongoing
from ..text import listing
from .attach import RunName, mention_other_runs
from .context import Workspace, err

app = typer.Typer()


@app.command()
def cancel(
    ctx: typer.Context,
    run: RunName = "last",
    forget: Annotated[
        bool, typer.Option("--forget", help="Give up on hosts that cannot be reached.")
    ] = False,
) -> None:
    """Stop a run on every host, and keep what was finished."""
    from ..run.cancel import cancel

    workspace: Workspace = ctx.obj
    ongoing = Ongoing(workspace.store(), workspace.store().find_run(run))
    name = ongoing.run.name
    mention_other_runs(ongoing.store, ongoing.run)
    if not ongoing.unfinished():
        err.print(f"Run {name} has ended already.")
        return
    if not (left := cancel(ongoing, workspace.inventory, workspace.ssh_config, forget)):
        err.print(f"Run {name} is cancelled. What was finished is kept.")
        return
    problem = f"Could not stop {listing(left, 20)}: the work may be going on there."
    if not forget:
        raise Unreachable(f"{problem} Run `orch cancel {name}` again later, or add --forget to give up.")
    err.print(f"{problem} Run {name} is closed without it.")
