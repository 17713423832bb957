"""Beginning a run, and resuming one that was begun before."""

import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import BadInput, OrchError
from ..health.drained import warnings
from ..inventory import Inventory, Workload
from ..plan import Plan, with_secrets
from ..records import Run
from ..redact import HIDDEN, holds_secret
from ..store import Store, damage, debts
from ..store.ongoing import Ongoing
from . import cells, cluster, paying
from .consent import approved_quote, quote_for
from .fanout import Ending, drive
from .progress import Board
from .state import Errand

if TYPE_CHECKING:
    from ..rentals.quoting import Quote


class WorkloadEnvLacking(BadInput):
    """A host can be stopped without a workload's `env:`, but its secrets could not be hidden in the logs."""


def stored_plan(store: Store, run: Run) -> Plan:
    text = Ongoing(store, run).plan()
    if text is None:
        raise BadInput(
            f"Run {run.name} was imported, so it has no plan to run. `orch runs` lists the others."
        )
    advice = (
        "Measure again with `orch run`" if run.finished else f"`orch cancel {run.name} --forget` closes it"
    )
    with damage.needed(run.id, "plan", f"{advice}; its stored results are kept."):
        return Plan.from_stored(text)


def readable_plan(store: Store, run: Run) -> Plan | None:
    """None for an import, and, with a warning, if the plan is damaged."""
    try:
        return None if Ongoing(store, run).plan() is None else stored_plan(store, run)
    except damage.Damaged as error:
        damage.warn(str(error))
        return None


def begin(
    store: Store,
    plan: Plan,
    ssh_config: Path | None,
    quote: "Quote | None",
    detach: bool = False,
    announce: Callable[[Run, int], None] = lambda run, hosts: None,
) -> tuple[Run, Ending]:
    if detach and plan.request.hosts_at_once:
        raise BadInput(
            "A suite with `hosts_at_once` starts hosts as others end, so it cannot take --detach. "
            "Leave --detach out, and run it in tmux or under nohup."
        )
    plan = cluster.with_each_node(plan, ssh_config)
    request = plan.request
    run = Run(
        0, secrets.token_hex(8), time.time(), label=request.label, quick=request.quick, suite=request.suite
    )
    run.ab = plan.ab
    ongoing = Ongoing(store, run)
    ongoing.take_control()
    try:
        ongoing.create(plan.without_secrets(), cells.placeholders(plan, run))
        announce(run, len(plan.targets))
        return run, drive(ongoing, plan, ssh_config, quote, Errand(detach=detach))
    finally:
        ongoing.give_up_control()


def resume(ongoing: Ongoing, plan: Plan, ssh_config: Path | None, errand: Errand) -> Ending:
    """Collects a run's started hosts and starts the rest. Gives up the control that the caller took."""
    try:
        names = [name for name in ongoing.unfinished() if errand.hosts is None or name in errand.hosts]
        damaged = {name: error for name, error in ongoing.damaged_jobs().items() if name in names}
        names = [name for name in names if name not in damaged]
        # Boxes of the user's own are looked up again; nothing is rented.
        hosts = [host for name in names for host in plan.members_of(name)]
        borrowed = {host.name: host for host in hosts if host.rent and not host.rented_per_run}
        quote = quote_for(plan.model_copy(update={"hosts": borrowed}))
        ending = drive(ongoing, plan, ssh_config, quote, replace(errand, hosts=names))
        ending.left_open.update(damaged)
        return ending
    finally:
        ongoing.give_up_control()


def plan_to_resume(
    ongoing: Ongoing, inventory: Callable[[], Inventory], also: Iterable[str] = ()
) -> tuple[Plan, dict[str, BadInput]]:
    """The stored plan with the inventory's secrets, and why they lack for a host unfinished or in `also`."""
    plan = stored_plan(ongoing.store, ongoing.run)
    lacking, current = {}, None
    for name in [*ongoing.unfinished(), *also]:
        members = plan.members_of(name)
        if withheld := {
            plan.entries.get(host.name, host.name) for host in members if host.env or host.wheels
        }:
            try:
                current = inventory()
                _require(withheld, current.hosts, current)
            except BadInput as error:
                lacking[name] = BadInput(
                    f"{error}\nThe work on the hosts may be going on. The store keeps no `env:`, so reaching "
                    "them needs their inventory: mend it, or name it with --inventory."
                )
        withheld = {task.workload for task in plan.tasks_of(name)} & plan.env_digests.keys()
        if withheld and name not in lacking:
            try:
                current = inventory()
                origins = {name: plan.workloads[name].declared_name for name in sorted(withheld)}
                _require(set(origins.values()), current.workloads, current)
                for workload, origin in origins.items():
                    needed = _secret_variables(plan.workloads[workload])
                    _require(needed, _secret_variables(current.workloads[origin]), current)
            except BadInput as error:
                lacking[name] = WorkloadEnvLacking(
                    f"{error}\nThe store keeps no workload's `env:`, so collecting {name} needs the "
                    "inventory: mend it, or name it with --inventory."
                )
    return with_secrets(plan, current), lacking


def _secret_variables(workload: Workload) -> set[str]:
    """Of a stored workload too, where a secret's value is HIDDEN."""
    names = (name for name, value in workload.env.items() if value == HIDDEN or holds_secret(name, value))
    return {f"the secret {name} of {workload.declared_name}" for name in names}


def _require(names: set[str], defined: Iterable[str], inventory: Inventory) -> None:
    if gone := sorted(names.difference(defined)):
        raise BadInput(f"{', '.join(gone)} is no longer in {inventory.path}.")


def attach(ongoing: Ongoing, inventory: Callable[[], Inventory], ssh_config: Path | None) -> Ending:
    """Sees a run to its end. The caller must have taken control of it."""
    has_ended = not ongoing.unfinished()
    late = [debt for debt in debts.owed(ongoing.store, ongoing.run) if has_ended or debt.was_tried]
    drained = warnings(paying.pay_late(ongoing.store, late, inventory, Board([]).note))
    if has_ended:
        ongoing.finish(None)
        ongoing.give_up_control()
        return Ending(drained=drained)
    plan, lacking = plan_to_resume(ongoing, inventory)
    for error in lacking.values():
        raise error
    ending = resume(ongoing, plan, ssh_config, Errand())
    ending.drained += drained
    return ending


def run_unattended(store: Store, plan: Plan, ssh_config: Path | None) -> Run:
    """A whole run with nobody to ask."""
    run, ending = begin(store, plan, ssh_config, approved_quote(plan))
    if ending.leaks:
        raise OrchError("\n".join(ending.leaks))
    if ending.interrupted:
        raise KeyboardInterrupt
    return run
