from typing import Annotated

import typer

from ..errors import BadInput, Exit
from ..store.ongoing import Ongoing
from ..text import clean
from . import summary
from .context import Workspace, err

app = typer.Typer()
RunName = Annotated[str, typer.Argument(metavar="[RUN]", help="A number from `orch runs`.")]


@app.command()
def cancel(
    ctx: typer.Context,
    run: RunName = "last",
    forget: Annotated[
        bool, typer.Option("--forget", help="Give up on hosts that cannot be stopped or collected.")
    ] = False,
) -> None:
    """Stop a run on every host, and keep what was finished."""
    workspace: Workspace = ctx.obj
    ongoing = Ongoing(workspace.store(), workspace.store().find_run(run))
    summary.mention_other_runs(ongoing.store, ongoing.run)
    # A cancel that failed is tried again: a rented box or a probing job can outlast its closed host.
    if not ongoing.unfinished() and (ongoing.run.source or not ongoing.cancelled):
        if not (ongoing.run.finished or ongoing.run.source or ongoing.is_controlled()):
            ongoing.finish(None)  # its controller was killed just before it could
        err.print(f"Run {ongoing.run.name} has ended already.")
        return
    raise typer.Exit(cancel_and_tell(workspace, ongoing, forget))


def cancel_and_tell(workspace: Workspace, ongoing: Ongoing, forget: bool = False) -> Exit:
    from ..run.cancel import cancel
    from ..run.stopping import unstopped_text

    run = ongoing.run
    try:
        done = cancel(ongoing, workspace.inventory, workspace.ssh_config, forget)
    except KeyboardInterrupt:
        err.print(f"The work may be going on. Run `orch cancel {run.name}` again.")
        return Exit.INTERRUPTED
    for problem in done.uncollected:
        err.print(clean(problem), style="yellow")
    for leak in done.leaks:
        err.print(clean(leak), style="bold red")
    if problem_text := unstopped_text(run, done.unstopped, closed=forget and not ongoing.unfinished()):
        err.print(clean(problem_text), style="red")
        if forget:
            return Exit.OK
        bad_input = any(isinstance(error, BadInput) for error in done.unstopped.values())
        return Exit.BAD_INPUT if bad_input else Exit.INCOMPLETE
    if ongoing.unfinished():
        err.print(
            f"Run {run.name} has stopped, and what was finished is kept on the hosts. "
            f"`orch attach {run.name}` collects it; `orch cancel {run.name} --forget` gives it up."
        )
    else:
        err.print(f"Run {run.name} is cancelled. What was finished is kept.")
    if done.interrupted:
        return Exit.INTERRUPTED
    return Exit.INCOMPLETE if done.leaks and not forget else Exit.OK
