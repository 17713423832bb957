"""The plan of `orch run --retry`."""

from pathlib import Path
from typing import Any

from ..errors import BadInput
from ..inventory import Inventory, patterns
from ..plan import Plan, repeat
from ..records import Cell, Status
from ..store import Store
from ..store.ongoing import Ongoing
from .start import stored_plan


def plan_retry(
    inventory: Inventory, store: Store, name: str, options: dict[str, Any], snapshots: Path | None
) -> Plan | None:
    """What has no good result in that run, nor in any since. None if there is nothing."""
    run = store.find_run(name)
    earlier = stored_plan(store, run)
    tags = {target: earlier.members_of(target)[0].tags for target in earlier.targets}
    hosts = patterns.select(options["hosts"], tags) if "hosts" in options else list(tags)
    if going := [host for host in Ongoing(store, run).unfinished() if host in hosts]:
        raise BadInput(
            f"Run {run.name} has not ended on {', '.join(going[:20])}. First `orch attach {run.name}` or "
            f"`orch cancel {run.name}`, or leave that out with --hosts."
        )
    since = [cell for cell in store.cells(hosts=hosts, since=run.started) if cell.run.source is None]
    settled = {_identity(cell, cell.device) for cell in since if cell.status in (Status.OK, Status.SKIPPED)}
    # A host that was never seen had no devices: the run that first saw it says which they are.
    devices: dict[object, dict[str | None, Cell]] = {}
    for cell in since:
        known = devices.setdefault(_identity(cell, None), {})
        if cell.run.id == run.id or (known and cell.device and _first_sight(known, cell)):
            known.pop(None, None)
            known[cell.device] = cell
    again = [c for known in devices.values() for c in known.values() if _identity(c, c.device) not in settled]
    # A cap on money is given anew each time.
    request = earlier.request.model_copy(
        update={"max_cost": None, "yes": False, "skip_busy": False, **options}
    )
    return repeat(inventory, request, again, earlier, snapshots) if again else None


def _identity(cell: Cell, device: str | None) -> object:
    """Without the version: mending a script changes it."""
    return cell.host, cell.label, device, cell.workload, cell.case[2:]


def _first_sight(known: dict[str | None, Cell], cell: Cell) -> bool:
    return None in known or any(other.run.id == cell.run.id for other in known.values())
