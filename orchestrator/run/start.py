"""Beginning a run, and resuming one that was begun before."""

import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadInput, OrchError
from ..inventory import Inventory
from ..plan import Plan, with_secrets
from ..records import Run
from ..store import Store
from ..store.ongoing import Ongoing
from . import cells, cluster
from .consent import approved_quote, quote_for
from .fanout import Ending, drive

if TYPE_CHECKING:
    from ..rentals.quoting import Quote


def stored_plan(store: Store, run: Run) -> Plan:
    text = Ongoing(store, run).plan()
    if not text:
        raise BadInput(
            f"Run {run.name} was imported, so it has no plan to run. `orch runs` lists the others."
        )
    return Plan.from_stored(text)


def begin(
    store: Store,
    plan: Plan,
    ssh_config: Path | None,
    quote: "Quote | None",
    detach: bool = False,
    announce: Callable[[Run, int], None] = lambda run, hosts: None,
) -> tuple[Run, Ending]:
    if detach and plan.request.hosts_at_once:
        raise BadInput("A suite with `hosts_at_once` starts hosts as others end, so it cannot take --detach.")
    plan = cluster.with_each_node(plan, ssh_config)
    request = plan.request
    run = Run(
        0, secrets.token_hex(8), time.time(), label=request.label, quick=request.quick, suite=request.suite
    )
    ongoing = Ongoing(store, run)
    ongoing.take_control()
    try:
        ongoing.create(plan.without_secrets(), cells.placeholders(plan, run))
        announce(run, len(plan.targets))
        return run, drive(ongoing, plan, ssh_config, quote, detach)
    finally:
        ongoing.give_up_control()


def resume(
    store: Store,
    run: Run,
    inventory: Callable[[], Inventory],
    ssh_config: Path | None,
    waiting: Callable[[], None],
) -> Ending:
    """Collect a run's started hosts and start the rest. Waits while another orch is doing so."""
    ongoing = Ongoing(store, run)
    while not ongoing.take_control():
        waiting()
        time.sleep(0.2)
    try:
        if not (names := ongoing.unfinished()):
            ongoing.finish(None)
            return Ending()
        plan = stored_plan(store, run)
        hosts = [host for name in names for host in plan.members_of(name)]
        if withheld := {plan.entries.get(host.name, host.name) for host in hosts if host.env or host.wheels}:
            try:
                if gone := sorted(withheld - set(inventory().hosts)):
                    raise BadInput(f"{', '.join(gone)} is no longer in {inventory().path}.")
            except BadInput as error:
                raise BadInput(
                    f"{error}\nThe work on the hosts may be going on. The store keeps no `env:`, so reaching "
                    "them needs their inventory: mend it, or name it with --inventory."
                ) from None
            plan = with_secrets(plan, inventory())
        # Boxes of the user's own are looked up again; nothing is rented.
        borrowed = {host.name: host for host in hosts if host.rent and not host.rented_per_run}
        return drive(ongoing, plan, ssh_config, quote_for(plan.model_copy(update={"hosts": borrowed})))
    finally:
        ongoing.give_up_control()


def run_unattended(store: Store, plan: Plan, ssh_config: Path | None) -> Run:
    """A whole run with nobody to ask."""
    run, ending = begin(store, plan, ssh_config, approved_quote(plan))
    if ending.leaks:
        raise OrchError("\n".join(ending.leaks))
    if ending.interrupted:
        raise KeyboardInterrupt
    return run
