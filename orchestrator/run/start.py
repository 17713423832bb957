"""Beginning a run, and taking up one that was begun before."""

import secrets
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadInput, OrchError
from ..inventory import Inventory
from ..plan import Plan, Request, build, repeat, with_secrets
from ..records import Cell, Run
from ..store import Store
from ..store.ongoing import Ongoing
from . import cells, cluster
from .fanout import Ending, drive
from .prepare import snapshots_of

if TYPE_CHECKING:
    from ..rentals.renting import Quote


def stored_plan(store: Store, run: Run) -> Plan:
    text = Ongoing(store, run).plan()
    if not text:
        raise BadInput(
            f"Run {run.name} was imported, so it has no plan to run. `orch runs` lists the others."
        )
    return Plan.from_stored(text)


def quote_for(plan: Plan) -> "Quote | None":
    rented = [host for host in plan.hosts.values() if host.rent]
    if not rented:
        return None
    from ..rentals.quoting import quote, refuse_containers

    refuse_containers(plan)
    return quote(rented, plan.request.max_cost, plan.request.max_time)


def begin(
    store: Store,
    plan: Plan,
    ssh_config: Path | None,
    quote: "Quote | None",
    detach: bool = False,
    announce: Callable[[Run, int], None] = lambda run, hosts: None,
) -> tuple[Run, Ending]:
    plan = cluster.with_each_node(plan, ssh_config)
    request = plan.request
    run = Run(
        0, secrets.token_hex(8), time.time(), label=request.label, quick=request.quick, suite=request.suite
    )
    ongoing = Ongoing(store, run)
    ongoing.take_control()
    try:
        ongoing.create(plan.without_secrets(), cells.stand_ins(plan, run))
        announce(run, len(plan.targets))
        return run, drive(ongoing, plan, ssh_config, quote, detach)
    finally:
        ongoing.give_up_control()


def take_up(
    store: Store,
    run: Run,
    inventory: Callable[[], Inventory],
    ssh_config: Path | None,
    waiting: Callable[[], None],
) -> Ending:
    """Collects the hosts that were started and starts the rest. Waits while another orch does that."""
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
        if needy := {plan.entries.get(host.name, host.name) for host in hosts if host.env or host.wheels}:
            try:
                if gone := sorted(needy - set(inventory().hosts)):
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


def run_request(inventory: Inventory, store: Store, request: Request, ssh_config: Path | None) -> Run:
    """A run with nobody to ask."""
    return _unattended(store, build(inventory, request, snapshots_of(store.folder)), ssh_config)


def run_again(
    inventory: Inventory, store: Store, again: Iterable[Cell], ssh_config: Path | None, request: Request
) -> Run:
    again = list(again)
    plan = repeat(inventory, request, again, stored_plan(store, again[0].run), snapshots_of(store.folder))
    return _unattended(store, plan, ssh_config)


def _unattended(store: Store, plan: Plan, ssh_config: Path | None) -> Run:
    quote = quote_for(plan)
    if quote and quote.spends and not (plan.request.yes and plan.request.max_cost):
        raise BadInput("This would rent machines with nobody to ask. Give the suite a `max_cost`.")
    run, ending = begin(store, plan, ssh_config, quote)
    if ending.leaks:
        raise OrchError("\n".join(ending.leaks))
    if ending.interrupted:
        raise KeyboardInterrupt
    return run
