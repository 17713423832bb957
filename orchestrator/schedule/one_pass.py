"""One scheduled pass: run the suite, check, refresh the report, alert, thin."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .. import health, report
from ..analysis.attempts import latest
from ..errors import BadInput, OrchError
from ..health.check import Finding
from ..inventory import Inventory
from ..plan import Request
from ..records import FAILURES, MISSING, Cell, Run, Status
from ..rentals import ledger
from ..rentals.accounts import Accounts
from ..rentals.survey import survey
from ..run.start import run_again, run_request
from ..store import Store
from ..text import dollars
from . import alerts, channels, confirm, entry, retention
from .locks import locked

_LONGEST_LOG_BYTES = 5_000_000


class AlreadyRunning(OrchError):
    exit_code = 3


@dataclass
class Outcome:
    passed_over: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    exit_code: int = 0


def request_for(inventory: Inventory, suite: str) -> Request:
    request = Request.for_suite(inventory, suite)
    rented = [name for name in inventory.select(request.hosts) if _is_rented(inventory, name)]
    if rented and request.max_cost is None:
        raise BadInput(
            f"The suite {suite} would rent {', '.join(rented)} with nobody watching. "
            "Give the suite a `max_cost`, in USD per pass."
        )
    return request.model_copy(update={"skip_busy": True, "yes": bool(rented)})


def run_pass(
    inventory: Inventory,
    store: Store,
    suite: str,
    ssh_config: Path | None,
    report_path: Path,
    log: alerts.Channel,
) -> Outcome:
    # The log comes last: a full disk under it must not keep anyone from being told.
    listeners = {**channels.configured(inventory.alerts), "log": log}

    def tell_without_checking(findings: list[Finding]) -> None:
        if problems := alerts.tell(store, suite, listeners, findings, None):
            log(alerts.Message("Not delivered", problems))

    with locked(store.folder / f"schedule-{entry.slug(suite)}.lock", wait=False) as held:
        if not held:
            # If that pass hangs, those that it keeps out are the only ones that can say so.
            found = health.findings(store, inventory)
            tell_without_checking([each for each in found if (each.kind, each.topic) == ("stale", suite)])
            raise AlreadyRunning(
                f"A pass of {suite} is still running, so this one did not start. See `orch runs`."
            )
        _rotate(entry.log_path(store.folder, suite))
        outcome = Outcome()
        try:
            with channels.secrets_hidden(inventory.alerts):
                checked = _measure(inventory, store, suite, ssh_config, list(listeners), outcome)
        except Exception as error:
            failure = alerts.pass_failure(suite, str(error) if isinstance(error, OrchError) else repr(error))
            tell_without_checking([failure, *_boxes_left_behind(store)])
            raise
        # Alerts go out whatever becomes of the report.
        try:
            _attempt(
                "The report was not refreshed",
                lambda: report.write(store, report_path, inventory=inventory),
                outcome,
            )
        finally:
            outcome.problems += alerts.tell(store, suite, listeners, checked.seen, checked.open)
        keep = inventory.retention
        _attempt(
            "Nothing was thinned",
            lambda: retention.thin(store, keep.samples_days, keep.logs_days, time.time()),
            outcome,
        )
        if outcome.findings or outcome.problems:
            outcome.exit_code = 1
        return outcome


def _measure(
    inventory: Inventory,
    store: Store,
    suite: str,
    ssh_config: Path | None,
    listeners: list[str],
    outcome: Outcome,
) -> confirm.Checked:
    request = request_for(inventory, suite)
    began = time.time()
    try:
        runs = [run_request(inventory, store, request, ssh_config)]
    except OrchError as error:
        # A run that ended with a box left behind has results all the same, and they may hold a fault.
        leaky = {box.run for box in ledger.entries(store) if not box.ended and box.created > began}
        runs = [run for run in store.runs() if run.id in leaky and run.suite == suite]
        if not runs:
            raise
        outcome.problems.append(str(error))

    def measure_again(cells: list[Cell]) -> Run:
        # A rented host that never came up has no rental on record.
        owned = [cell for cell in cells if not _is_rented(inventory, cell.host)]
        if not owned:
            raise OrchError("a pass rents only once.")
        runs.append(run_again(inventory, store, owned, ssh_config, request))
        return runs[-1]

    checked = confirm.check(store, inventory, runs[0], listeners, measure_again)
    checked.seen.extend(_boxes_left_behind(store))
    outcome.findings = checked.seen
    cells = latest(cell for run in runs for cell in store.cells(run))
    outcome.passed_over = sorted({cell.host for cell in cells if cell.status is Status.BUSY})
    statuses = {cell.status for cell in cells}
    outcome.exit_code = 1 if statuses & FAILURES else 3 if statuses & MISSING else 0
    return checked


def _boxes_left_behind(store: Store) -> list[Finding]:
    """A killed run tells nobody, and the warning that every command prints would go only to the log."""
    findings = []
    for box in (sighting.entry for sighting in survey(store, Accounts())):
        if box.left_behind:
            message = (
                f"{box.provider} instance {box.name} of run {box.run:04d} may still be billing "
                f"{dollars(box.usd_per_hour)} an hour. End it with `orch rentals destroy {box.name}`."
            )
            topic = f"rented box {box.label}"
            findings.append(Finding(box.host, None, None, None, "failed", message, box.created, topic=topic))
    return findings


def _is_rented(inventory: Inventory, name: str) -> bool:
    """By us, that is. A box that the user rented is a host like any other."""
    members = (inventory.hosts.get(member) for member in inventory.groups.get(name, [name]))
    return any(host and host.rent and host.rent.instance is None for host in members)


def _attempt(failure: str, work: Callable[[], object], outcome: Outcome) -> None:
    try:
        work()
    except (OrchError, OSError) as error:
        outcome.problems.append(f"{failure}: {error}")


def _rotate(log: Path) -> None:
    if log.exists() and log.stat().st_size > _LONGEST_LOG_BYTES:
        log.replace(log.with_suffix(".log.1"))
