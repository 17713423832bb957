import typer

from ..errors import Unreachable
from ..store.ongoing import Ongoing
from .attach import RunName
from .context import Workspace, err

app = typer.Typer()


@app.command()
def cancel(ctx: typer.Context, run: RunName = "last") -> None:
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
    if left := list(ongoing.unfinished()):
        raise Unreachable(
            f"Could not stop {', '.join(left[:20])}: the work may be going on. "
            f"Run `orch cancel {name}` again once it can be reached."
        )
    err.print(f"Run {name} is cancelled, and nothing of it is running. What was finished is kept.")
