"""Installing, listing and removing an inventory's schedules."""

import time
from dataclasses import dataclass
from pathlib import Path

from ..errors import BadInput
from ..inventory import Inventory
from ..inventory.cron_expression import Expression
from ..records import Run
from ..store import Store, schedules
from ..text import suggest
from . import SCHEDULERS, one_pass, unattended
from .scheduler import ScheduledPass, Scheduler, log_path, name_prefix, slug


@dataclass
class Installation:
    scheduler: Scheduler
    texts: dict[ScheduledPass, str]  # each with its units or its crontab line
    warnings: list[str]


@dataclass
class ScheduleState:
    suite: str
    expression: Expression | None  # as installed, or else as the inventory has it
    in_inventory: Expression | None
    last_run: Run | None
    scheduler: Scheduler | None = None  # None if it is not installed, like the fields below
    due: float | None = None
    log: str | None = None


def install(
    inventory: Inventory,
    store_folder: Path,
    suites: list[str],
    *,
    using: str | None,
    ssh_config: Path | None,
    env_file: Path | None,
    report: Path | None,
    dry_run: bool,
) -> Installation:
    """Install these suites, or all that have a schedule. Nothing changes unless each of them is valid."""
    suites = suites or [name for name, suite in inventory.suites.items() if suite.schedule]
    if not suites:
        raise BadInput(f'No suite in {inventory.path} has a schedule. Give one `schedule: "0 3 * * *"`.')
    *preferred, fallback = [SCHEDULERS[using]] if using else SCHEDULERS.values()
    scheduler = next((each for each in preferred if each.available()), fallback)
    paths = {"--ssh-config": ssh_config, "--env-file": env_file, "--out": report}
    texts, warnings = {}, []
    for name in suites:
        if not (expression := inventory.suite(name).schedule):
            raise BadInput(f'The suite {name} has no schedule. Give it one, as in `schedule: "0 3 * * *"`.')
        one_pass.request_for(inventory, name)
        scheduled = ScheduledPass.of(inventory.path, store_folder, name, Expression(expression), paths)
        texts[scheduled] = scheduler.render(scheduled)
        warnings += unattended.warnings(inventory, name, env_file, ssh_config)
    if not dry_run:
        if not scheduler.available():
            raise BadInput(
                f"{scheduler.name} is not available here. Install cron, or have a scheduler of your own "
                f"start `orch schedule run {suites[0]}`."
            )
        store = Store(store_folder)
        for scheduled in texts:
            scheduler.install(scheduled)
            schedules.write(store, scheduled.suite, scheduled.expression.text)
            for other in _installed().get(scheduled.name, []):
                if other is not scheduler:
                    other.remove(scheduled.name)
    return Installation(scheduler, texts, list(dict.fromkeys([*warnings, *scheduler.warnings()])))


def states(inventory: Inventory, store: Store) -> list[ScheduleState]:
    """The schedules that the inventory has, and those that are still installed without it."""
    installed, last_runs = _installed(), {run.suite: run for run in store.runs()}
    wanted = {name: Expression(suite.schedule) for name, suite in inventory.suites.items() if suite.schedule}
    found = []
    for suite in dict.fromkeys([*wanted, *schedules.suites(store)]):
        state = ScheduleState(suite, wanted.get(suite), wanted.get(suite), last_runs.get(suite))
        if (name := name_prefix(inventory.path) + slug(suite)) in installed:
            if (record := schedules.read(store, suite)) and record.expression:
                state.expression = Expression(record.expression)
            state.scheduler = installed[name][0]
            state.due = state.expression.times_after(time.time(), 1)[0] if state.expression else None
            state.log = state.scheduler.where_logged(name, log_path(store.folder, suite))
        found.append(state)
    return found


def remove(inventory_path: Path, store_folder: Path, suites: list[str]) -> list[str]:
    """Remove these suites' schedules, or all, and name them. The inventory is not read: it may be broken."""
    prefix = name_prefix(inventory_path)
    installed = {name: holders for name, holders in _installed().items() if name.startswith(prefix)}
    store = Store(store_folder) if store_folder.exists() else None
    known = {name: name.removeprefix(prefix) for name in installed}
    known |= {prefix + slug(suite): suite for suite in (schedules.suites(store) if store else [])}
    for suite in suites:
        if prefix + slug(suite) not in known:
            raise BadInput(f"No schedule is installed for {suite!r}. {suggest(suite, known.values())}")
    names = [prefix + slug(suite) for suite in suites] or list(known)
    for name in names:
        for scheduler in installed.get(name, []):
            scheduler.remove(name)
        if store:
            schedules.write(store, known[name], None)
    return [known[name] for name in names]


def require_known(inventory: Inventory, store_folder: Path, suite: str) -> None:
    """Refuse a mistyped suite. An installed one that has left the inventory fails its pass, and alerts."""
    installed = schedules.suites(Store(store_folder)) if store_folder.exists() else []
    if suite not in [*installed, *inventory.suites]:
        inventory.suite(suite)  # raises, with the nearest name


def _installed() -> dict[str, list[Scheduler]]:
    """The name of each installed pass, of any inventory, with the schedulers that have it."""
    found: dict[str, list[Scheduler]] = {}
    for scheduler in SCHEDULERS.values():
        for name in scheduler.installed():
            found.setdefault(name, []).append(scheduler)
    return found
