from typing import Annotated

import typer

from ..errors import Unreachable
from ..records import Status
from ..store.ongoing import PLANNED, Ongoing
from ..text import listing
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
    from ..plan import with_secrets
    from ..run.cluster import withdraw_probes
    from ..run.start import stored_plan, take_up

    workspace: Workspace = ctx.obj
    ongoing = Ongoing(workspace.store(), workspace.store().find_run(run))
    name = ongoing.run.name
    if not ongoing.unfinished():
        err.print(f"Run {name} has ended already.")
        return
    unstarted = {host for host, stage in ongoing.unfinished().items() if stage == PLANNED}
    ongoing.cancel()  # an orch that is following the run sees this, and does the stopping
    take_up(ongoing.store, ongoing.run, workspace.inventory, workspace.ssh_config, lambda: None)
    plan = stored_plan(ongoing.store, ongoing.run)
    if clusters := [host for host in plan.hosts.values() if host.slurm and host.name in unstarted]:
        hosts = with_secrets(plan, workspace.inventory() if any(h.env for h in clusters) else None).hosts
        withdraw_probes(ongoing.run, [hosts[host.name] for host in clusters], workspace.ssh_config)
    if not (left := list(ongoing.unfinished())):
        err.print(f"Run {name} is cancelled. What was finished is kept.")
        return
    problem = f"Could not stop {listing(left, 20)}: the work may be going on there."
    if not forget:
        raise Unreachable(f"{problem} Run `orch cancel {name}` again later, or add --forget to give up.")
    for host in left:
        ongoing.close_host(host, Status.UNREACHABLE, "lost during the run, and given up")
    ongoing.finish(None)
    err.print(f"{problem} Run {name} is closed without it.")
