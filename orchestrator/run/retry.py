"""The plan of `orch run --retry`."""

from pathlib import Path

from ..analysis import attempts
from ..errors import BadInput
from ..inventory import Inventory, patterns
from ..plan import Plan, Request, repeat
from ..records import Status
from ..store import Store
from ..store.ongoing import Ongoing
from ..text import listing
from .start import stored_plan


def plan_retry(
    inventory: Inventory, store: Store, name: str, given: Request, snapshots: Path | None
) -> Plan | None:
    """A plan for the cells with no good result in that run or any later one; None if there are none."""
    run = store.run_named(name)
    if run.hidden:
        raise BadInput(
            f"Run {run.name} is hidden, so none of it counts. "
            f"Run it anew, or first `orch store unhide {run.name}`."
        )
    earlier = stored_plan(store, run)
    tags = {target: earlier.members_of(target)[0].tags for target in earlier.targets}
    hosts = patterns.select(given.hosts, tags, clusters=earlier.entries) if given.hosts else list(tags)
    if going := [host for host in Ongoing(store, run).unfinished() if host in hosts]:
        raise BadInput(
            f"Run {run.name} has not ended on {listing(going, 20)}. First `orch attach {run.name}` or "
            f"`orch cancel {run.name}`, or leave that out with --hosts."
        )
    if earlier.ab_words:
        raise BadInput(
            f"Run {run.name} compared variants, which must share their rounds, so no part of it is repeated. "
            f"Ask again: {earlier.ask_again(hosts)}"
        )
    if earlier.verify:
        raise BadInput(
            f"Run {run.name} verified its hosts, which only a whole run can do. "
            f"Verify them again: {earlier.verify_again(hosts)}"
        )
    # Ids follow the order of the runs that were made here. Any version counts: mending a script changes it.
    since = [
        cell
        for cell in store.cells(hosts=hosts, since=run.time)
        if not cell.run.source and cell.run.id >= run.id
    ]
    again = [
        next((cell for cell in tried if not cell.never_saw_host), tried[0])
        for tried in attempts.in_any_version(since).values()
        if tried[0].run.id == run.id and not any(c.status in (Status.OK, Status.SKIPPED) for c in tried)
    ]
    # A cap on money is given anew each time.
    kept = earlier.request.model_copy(update={"max_cost": None, "yes": False, "skip_busy": False})
    if not again:
        return None
    plan = repeat(inventory, given.over(kept), again, earlier, snapshots)
    return plan.model_copy(update={"retry_of": run.name})
