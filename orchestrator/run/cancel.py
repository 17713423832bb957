"""Cancelling a run, whether or not another orch is following it."""

from collections.abc import Callable
from pathlib import Path

from ..inventory import Inventory
from ..plan import with_secrets
from ..records import Status
from ..store.ongoing import PLANNED, Ongoing
from .cluster import withdraw_probes
from .start import resume, stored_plan


def cancel(
    ongoing: Ongoing, inventory: Callable[[], Inventory], ssh_config: Path | None, forget: bool
) -> list[str]:
    """Returns the hosts that could not be stopped. With `forget`, the run is closed without them."""
    unstarted = {host for host, stage in ongoing.unfinished().items() if stage == PLANNED}
    ongoing.cancel()  # an orch that is following the run sees this, and does the stopping
    resume(ongoing.store, ongoing.run, inventory, ssh_config, lambda: None)
    plan = stored_plan(ongoing.store, ongoing.run)
    if clusters := [host for host in plan.hosts.values() if host.slurm and host.name in unstarted]:
        hosts = with_secrets(plan, inventory() if any(host.env for host in clusters) else None).hosts
        withdraw_probes(ongoing.run, [hosts[host.name] for host in clusters], ssh_config)
    left = list(ongoing.unfinished())
    if left and forget:
        for host in left:
            ongoing.close_host(host, Status.UNREACHABLE, "lost during the run, and given up")
        ongoing.finish(None)
    return left
