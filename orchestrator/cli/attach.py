import time

import typer

from ..errors import Exit
from ..store.ongoing import Ongoing
from . import summary
from .cancel import RunName, cancel_and_tell
from .context import Workspace, err

app = typer.Typer()


@app.command()
def attach(ctx: typer.Context, run: RunName = "last") -> None:
    """Follow a run and collect its results; start the hosts that were not started. Ctrl-C cancels it."""
    from ..health.drained import warnings
    from ..run.start import attach, readable_plan
    from . import drained, verify

    workspace: Workspace = ctx.obj
    store = workspace.store()
    ongoing = Ongoing(store, store.find_run(run))
    summary.mention_other_runs(store, ongoing.run)
    try:
        if not ongoing.take_control():
            err.print(f"Another orch is following run {ongoing.run.name}; waiting for its end.")
            while not ongoing.take_control():
                time.sleep(0.2)
        ending = attach(ongoing, workspace.inventory, workspace.ssh_config)
    except KeyboardInterrupt:  # before we were following the run ourselves
        ongoing.give_up_control()
        cancel_and_tell(workspace, ongoing)
        raise typer.Exit(Exit.INTERRUPTED) from None
    ending.drained += warnings(drained.resume_taken_over(workspace, ongoing.run))
    ended = store.find_run(ongoing.run.name)
    if (plan := readable_plan(store, ended)) and plan.verify:
        verify.close(workspace, ended, ending, verify.Outputs())
    summary.close(workspace, ended, ending)
