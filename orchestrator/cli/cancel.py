from typing import Annotated

import typer

from ..errors import Unreachable
from ..records import Status
from ..store.ongoing import Ongoing
from .attach import RunName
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
    from ..run.start import take_up

    workspace: Workspace = ctx.obj
    ongoing = Ongoing(workspace.store(), workspace.store().find_run(run))
    name = ongoing.run.name
    if not ongoing.unfinished():
        err.print(f"Run {name} has ended already.")
        return
    ongoing.cancel()  # an orch that is following the run sees this, and does the stopping
    take_up(ongoing.store, ongoing.run, workspace.inventory, workspace.ssh_config, lambda: None)
    if not (left := list(ongoing.unfinished())):
        err.print(f"Run {name} is cancelled. What was finished is kept.")
        return
    problem = f"Could not stop {', '.join(left[:20])}: the work may be going on there."
    if not forget:
        raise Unreachable(f"{problem} Run `orch cancel {name}` again later, or add --forget to give up.")
    for host in left:
        ongoing.close_host(host, Status.UNREACHABLE, "lost during the run, and given up")
    ongoing.finish(None)
    err.print(f"{problem} Run {name} is closed without it.")
