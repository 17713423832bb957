from typing import Annotated

import typer

from ..errors import BadInput, Exit
from ..store.ongoing import Ongoing
from ..text import listing
from . import drained, summary
from .context import Workspace, err
from .summary import tell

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
        raise typer.Exit(_resume_drained(workspace, ongoing, forget))
    raise typer.Exit(cancel_and_tell(workspace, ongoing, forget))


def cancel_and_tell(workspace: Workspace, ongoing: Ongoing, forget: bool = False) -> Exit:
    try:
        code = _stop_and_tell(workspace, ongoing, forget)
    finally:
        of_hooks = _resume_drained(workspace, ongoing, forget)
    return of_hooks or code


def _resume_drained(workspace: Workspace, ongoing: Ongoing, forget: bool) -> Exit:
    """Runs each `after` that the run still owes. With `forget`, one that has been tried is given up."""
    from ..health.drained import warnings

    failed = drained.resume(workspace, ongoing, forget)
    failed += drained.resume_taken_over(workspace, ongoing.run, forget)
    for said in (
        [f"{debt.problem}. It is not tried again." for debt in failed] if forget else warnings(failed)
    ):
        tell(workspace, said, "bold red")
    return Exit.FAILED if failed and not forget else Exit.OK


def _stop_and_tell(workspace: Workspace, ongoing: Ongoing, forget: bool) -> Exit:
    from ..run.cancel import cancel
    from ..run.stopping import unstopped_text

    run = ongoing.run
    try:
        done = cancel(ongoing, workspace.inventory, workspace.ssh_config, forget)
    except KeyboardInterrupt:
        tell(workspace, f"The work may be going on. Run `orch cancel {run.name}` again.")
        return Exit.INTERRUPTED
    for problem in done.uncollected:
        tell(workspace, problem, "yellow")
    for leak in done.leaks:
        tell(workspace, leak, "bold red")
    # Only the run's controller can collect a host, or end what it is building.
    held = done.suspended and bool(done.preparing or ongoing.unfinished())
    if held:
        tell(workspace, _suspension_text(ongoing, done.preparing), "red" if done.preparing else "yellow")
    incomplete = bool(done.preparing) or (held and forget)
    if problem_text := unstopped_text(run, done.unstopped, closed=forget and not ongoing.unfinished()):
        tell(workspace, problem_text, "red")
        if forget:
            return Exit.INCOMPLETE if incomplete else Exit.OK
        bad_input = any(isinstance(error, BadInput) for error in done.unstopped.values())
        return Exit.BAD_INPUT if bad_input else Exit.INCOMPLETE
    if held:
        if not done.preparing:
            err.print(f"The work has stopped, but run {run.name} stays open until then.")
        return Exit.INCOMPLETE if incomplete else Exit.OK
    if hosts := list(ongoing.unfinished()):
        tell(
            workspace,
            f"Run {run.name} has stopped, but is still open on {listing(hosts, 5)}. "
            f"`orch attach {run.name}` tries again to collect it; "
            f"`orch cancel {run.name} --forget` gives it up.",
        )
    elif done.given_up:
        err.print(
            f"Run {run.name} is cancelled, without what was not collected from {listing(done.given_up, 5)}."
        )
    else:
        err.print(f"Run {run.name} is cancelled. What was collected is kept.")
    if done.interrupted:
        return Exit.INTERRUPTED
    return Exit.INCOMPLETE if done.leaks and not forget else Exit.OK


def _suspension_text(ongoing: Ongoing, preparing: list[str]) -> str:
    run = ongoing.run.name
    building = f" Building for {listing(preparing, 5)} may be going on." if preparing else ""
    return (
        f"The orch that follows run {run} does not answer, and may be suspended.{building} "
        f"Let it go on (`fg`), and it ends the run. Or kill it, and run `orch cancel {run}` again."
    )
