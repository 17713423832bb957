"""One scheduled pass: run the suite, check, refresh the report, alert, thin."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from .. import health, report
from ..analysis.attempts import latest
from ..errors import BadInput, Exit, OrchError, exit_code
from ..health import drained
from ..health.check import Finding
from ..inventory import Inventory
from ..plan import Request, build, repeat
from ..plan.build import chosen_workloads
from ..plan.params import combinations
from ..records import Cell, Run, Status
from ..rentals import ledger
from ..rentals.accounts import Accounts
from ..rentals.survey import survey
from ..run.fanout import NO_PLACE
from ..run.prepare import snapshots_of
from ..run.progress import Board
from ..run.start import run_unattended, stored_plan
from ..store import Store, debts, sharing
from ..text import count, dollars, listing
from . import alerts, channels, confirm, earlier, retention
from .locks import locked
from .scheduler import log_path, slug

_LONGEST_LOG_BYTES = 5_000_000


class AlreadyRunning(OrchError):
    exit_code = Exit.INCOMPLETE


@dataclass
class Outcome:
    cells: list[Cell] = field(default_factory=list)  # the latest attempt at each
    findings: list[Finding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    late: list[Finding] = field(default_factory=list)  # about earlier passes, or this one as a whole
    uncollected: bool = False  # an earlier pass has hosts that are still not collected

    @contextmanager
    def noting_failure(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (OrchError, OSError) as error:
            self.problems.append(f"{consequence}: {error}")

    @property
    def exit_code(self) -> Exit:
        code = exit_code(self.cells, failed=bool(self.findings or self.problems))
        return Exit.INCOMPLETE if code is Exit.OK and self.uncollected else code

    @property
    def passed_over(self) -> list[str]:
        return sorted({cell.host for cell in self.cells if cell.status is Status.BUSY})

    @property
    def all_skipped(self) -> dict[str, str | None]:
        """The hosts that nothing in the suite applies to, each with one reason."""
        tried = {cell.host for cell in self.cells if cell.status is not Status.SKIPPED}
        return {cell.host: cell.reason for cell in self.cells if cell.host not in tried}


def request_for(inventory: Inventory, suite: str) -> Request:
    """What a pass of this suite asks for. Raises BadInput if no pass could run it."""
    request = Request(suite=suite).with_suite(inventory)
    workloads, settings = chosen_workloads(inventory, request)
    for workload in workloads:
        combinations(workload, settings, request.quick)
    rented = _rented(inventory, request)
    if rented and request.max_cost is None:
        raise BadInput(
            f"The suite {suite} would rent {', '.join(rented)} with nobody watching. "
            "Give the suite a `max_cost`, in USD per pass."
        )
    return Request(skip_busy=True, yes=bool(rented)).over(request)


def run_pass(
    inventory: Inventory,
    store: Store,
    suite: str,
    ssh_config: Path | None,
    report_path: Path,
    log: alerts.Channel,
) -> Outcome:
    # The log comes last: a full disk under it must not keep anyone from being told.
    recipients = {**channels.configured(inventory.alerts), "log": log}

    def tell_without_checking(findings: list[Finding]) -> None:
        if problems := alerts.tell(store, suite, recipients, findings, None):
            log(alerts.Message("Not delivered", problems))

    with ExitStack() as stack:
        with alerts.telling_of_a_failed_store(suite, recipients):
            store.require_writable()
            held = stack.enter_context(locked(store.folder / f"schedule-{slug(suite)}.lock", wait=False))
        if not held:
            # A pass that hangs cannot alert, so the passes that it blocks do.
            found = health.findings(store, inventory)
            tell_without_checking([each for each in found if (each.kind, each.topic) == ("stale", suite)])
            raise AlreadyRunning(
                f"A pass of {suite} is still running, so this one did not start. See `orch runs`."
            )
        _rotate(log_path(store.folder, suite))
        outcome = Outcome()
        late = outcome.late
        try:
            with channels.secrets_hidden(inventory.alerts):
                for past in earlier.collect(inventory, store, suite, ssh_config):
                    late += [alerts.pass_failure(suite, past.alert)] if past.alert else []
                    outcome.uncollected |= not past.whole
                    with suppress(OSError):
                        log(alerts.Message(past.news, []))
                earlier.resume_drained(inventory, store, suite)
                checked = _measure(inventory, store, suite, ssh_config, list(recipients), outcome)
        except Exception as error:
            failure = alerts.pass_failure(suite, str(error) if isinstance(error, OrchError) else repr(error))
            tell_without_checking([failure, *late, *_boxes_left_behind(store), *drained.findings(store)])
            raise
        except KeyboardInterrupt:
            if unpaid := drained.findings(store):
                tell_without_checking(unpaid)
            raise
        # Alerts go out whatever becomes of the report.
        try:
            with outcome.noting_failure("The report was not refreshed"):
                report.write(store, report_path, inventory=inventory)
        finally:
            outcome.problems += alerts.tell(store, suite, recipients, [*checked.seen, *late], checked.open)
        keep = inventory.retention
        with outcome.noting_failure("Nothing was thinned"):
            retention.thin(store, keep.samples_days, keep.logs_days, time.time())
        return outcome


def _measure(
    inventory: Inventory,
    store: Store,
    suite: str,
    ssh_config: Path | None,
    recipients: list[str],
    outcome: Outcome,
) -> confirm.Checked:
    request, snapshots = request_for(inventory, suite), snapshots_of(store.folder)
    began = time.time()
    try:
        runs = [run_unattended(store, build(inventory, request, snapshots), ssh_config)]
    except OrchError as error:
        # A run that ended with a box left behind has results all the same, and they may hold a fault.
        leaky = {box.run for box in ledger.entries(store) if not box.ended and box.created > began}
        runs = [run for run in store.runs() if run.id in leaky and run.suite == suite]
        if not runs:
            raise
        outcome.problems.append(str(error))

    def measure_again(cells: list[Cell]) -> Run:
        # A rented host that never came up has no rental on record.
        rented = _rented(inventory, request)
        owned = [cell for cell in cells if cell.host not in rented]
        if not owned:
            raise OrchError("a pass rents only once.")
        plan = repeat(inventory, request, owned, stored_plan(store, runs[0]), snapshots)
        Board([]).note(f"Measuring {count(len(owned), 'cell')} of run {runs[0].name} again, to be sure.")
        runs.append(run_unattended(store, plan, ssh_config))
        return runs[-1]

    checked = confirm.check(store, inventory, runs[0], recipients, measure_again)
    checked.seen.extend(_boxes_left_behind(store))
    outcome.late.extend(_crowded_out(store, suite, runs[0]))  # only now: a second look may resume a host
    outcome.findings = health.merged(checked.seen)
    outcome.cells = latest(cell for run in runs for cell in store.cells(run))
    return checked


def _crowded_out(store: Store, suite: str, run: Run) -> list[Finding]:
    if not (hosts := {cell.host: None for cell in store.cells(run) if cell.reason == NO_PLACE}):
        return []
    why = (
        "Hosts that may still be drained have every place in `hosts_at_once`, "
        "so a pass measures no others until they are resumed. `orch check` names them."
        if any(debt.suite == suite for debt in debts.owed(store))
        else "Hosts whose `after` had failed had every place in `hosts_at_once`. They are resumed now."
    )
    return [alerts.pass_failure(suite, f"Not measured: {listing(hosts, 20)}. {why}", "hosts_at_once")]


def _boxes_left_behind(store: Store) -> list[Finding]:
    """A finding per rented box that outlived its run. The usual warning would reach only the log."""
    findings = []
    for box in {each.entry.label: each.entry for each in survey(store, Accounts()).statuses}.values():
        if box.left_behind:
            message = (
                f"{box.provider} instance {box.name} of run {box.run:04d} may still be billing "
                f"{dollars(box.usd_per_hour)} an hour. End it with `orch rentals destroy {box.name}`."
            )
            if ledger.is_uncollected(store, box):
                message += f" That loses its results: `orch cancel {box.run:04d}` collects them first."
            topic = f"rented box {box.label}"
            findings.append(Finding(box.host, None, None, None, "failed", message, box.created, topic=topic))
    for label, message in ledger.damaged(store).items():
        topic = f"rented box {label}"
        findings.append(Finding(label, None, None, None, "failed", message, time.time(), topic=topic))
    return findings


def _rented(inventory: Inventory, request: Request) -> list[str]:
    """The targets that a pass would rent. A box that the user rented is a host like any other."""
    targets = inventory.select(request.hosts)
    return [name for name in targets if any(host.rented_per_run for host in inventory.members_of(name))]


def _rotate(log: Path) -> None:
    sharing.share(log)  # cron's shell made it, under its own umask
    if log.exists() and log.stat().st_size > _LONGEST_LOG_BYTES:
        log.replace(log.with_suffix(".log.1"))
