"""Hosts that a suite has left drained: warning of them, trying again, and giving up."""

from typing import TYPE_CHECKING

from ..store.database import has_store
from ..store.ongoing import Ongoing
from ..text import clean, listing
from .context import Workspace, err
from .summary import tell

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..records import Run
    from ..store.debts import Debt


def warn(workspace: Workspace) -> None:
    from ..health.drained import warnings
    from ..store import debts

    if has_store(workspace.store_dir):
        for warning in warnings(debts.overdue(workspace.store())):
            tell(workspace, warning, "bold red")


def resume(
    workspace: Workspace, ongoing: Ongoing, forget: bool, chosen: "Callable[[Debt], bool]" = lambda debt: True
) -> "list[Debt]":
    """Runs each `after` that the run owes, and gives those that failed. `forget` gives up what was tried."""
    from ..run.paying import pay_late
    from ..schedule import alerts
    from ..store import debts

    store = ongoing.store
    if not (owed := list(filter(chosen, debts.owed(store, ongoing.run)))):
        return []
    if not ongoing.take_control():
        hosts = listing((debt.host for debt in owed), 5)
        err.print(
            f"The suite's `after` for {hosts} is left to the orch that follows the run.", style="yellow"
        )
        return []
    try:
        owed = list(filter(chosen, debts.owed(store, ongoing.run)))
        failed = [debt for debt in owed if forget and debt.was_tried]
        untried = [debt for debt in owed if debt not in failed]
        failed += pay_late(store, untried, workspace.inventory, lambda text: err.print(clean(text)))
        if forget:
            with store.transaction():
                debts.forget(store, failed)
                alerts.give_up(store, failed)
    finally:
        ongoing.give_up_control()
    return failed


def resume_taken_over(workspace: Workspace, run: "Run", forget: bool = False) -> "list[Debt]":
    """Likewise for what later runs owe in its place, since an alert names only the first."""
    from ..health.drained import warnings
    from ..store import debts

    def is_due(debt: "Debt") -> bool:
        return run.id in debt.taken_from and debt.was_tried  # or the later run still needs the host

    store, failed = workspace.store(), []
    later = [debt for debt in debts.owed(store) if debt.suite == run.suite and debt.run > run.id]
    for heir in sorted({debt.run for debt in later if run.id in debt.taken_from}):
        hosts = listing((debt.host for debt in later if debt.run == heir and run.id in debt.taken_from), 5)
        tell(workspace, f"The `after` for {hosts} is now owed by run {heir:04d}.", "yellow")
        failed += resume(workspace, Ongoing(store, store.find_run(str(heir))), forget, is_due)
    # An older orch did not note which runs it took over from.
    for warning in warnings(debt for debt in later if not is_due(debt) and not debt.is_followed(store)):
        tell(workspace, warning, "bold red")
    return failed
