"""orch schedule"""

import os
import time
from enum import StrEnum
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from ..errors import BadInput, OrchError
from ..inventory.cron_expression import Expression
from ..schedule import alerts, cron, entry, systemd
from ..store import schedules
from ..text import clean, count, moment, suggest
from .context import Workspace, err, out

app = typer.Typer(no_args_is_help=True)

_SCHEDULERS = (systemd, cron)

EnvFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="NAME=value lines for the pass, such as the alerts' secrets."),
]
Report = Annotated[
    Path | None,
    typer.Option(
        "--out", metavar="FILE", help="The report; by default reports/index.html beside the inventory."
    ),
]
Suites = Annotated[list[str] | None, typer.Argument(metavar="[SUITE]...", help="By default, all.")]


class Scheduler(StrEnum):
    SYSTEMD = "systemd"
    CRON = "cron"


@app.callback()
def schedule() -> None:
    """Run suites unattended, by a systemd timer or cron, and tell someone what changed."""


@app.command()
def install(
    ctx: typer.Context,
    suites: Suites = None,
    using: Annotated[Scheduler | None, typer.Option(help="By default systemd if it runs, else cron.")] = None,
    env_file: EnvFile = None,
    report: Report = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the units or the line; change nothing.")
    ] = False,
) -> None:
    """Turn suites' `schedule:` into systemd user timers or crontab entries."""
    from ..schedule import one_pass, unattended

    workspace: Workspace = ctx.obj
    inventory = workspace.inventory()
    chosen = suites or [name for name, suite in inventory.suites.items() if suite.schedule]
    if not chosen:
        raise BadInput(f'No suite in {inventory.path} has a schedule. Give one `schedule: "0 3 * * *"`.')
    scheduler = {each.NAME: each for each in _SCHEDULERS}[
        using or ("systemd" if systemd.available() else "cron")
    ]
    paths = {"--ssh-config": workspace.ssh_config, "--env-file": env_file, "--out": report}
    entries, warnings = [], []
    for name in chosen:
        _require_suite(workspace, name)
        if not (expression := inventory.suites[name].schedule):
            raise BadInput(f'The suite {name} has no schedule. Give it one, as in `schedule: "0 3 * * *"`.')
        one_pass.request_for(inventory, name)
        entries.append(entry.build(workspace.inventory_path, workspace.store_dir, name, expression, paths))
        warnings += unattended.warnings(inventory, name, env_file, workspace.ssh_config)
    texts = [scheduler.render(each) for each in entries]
    if not dry_run and not scheduler.available():
        raise BadInput(
            f"{scheduler.NAME} is not available here. Install cron, or have a scheduler of your own start "
            f"`orch schedule run {chosen[0]}`."
        )
    for each, text in zip(entries, texts, strict=True):
        if dry_run:
            out.print(text, end="")
        else:
            store = workspace.store()
            scheduler.install(each)
            schedules.write(store, each.suite, each.expression.text)
            for other in _holders().get(each.name, []):
                if other is not scheduler:
                    other.remove(each.name)
        times = ", ".join(map(moment, each.expression.times_after(time.time(), 3)))
        done = "would be installed" if dry_run else "is installed"
        (err if dry_run else out).print(f"{clean(each.suite)} {done} with {scheduler.NAME}. Next: {times}.")
    for warning in dict.fromkeys([*warnings, *scheduler.warnings()]):
        err.print(f"warning: {clean(warning)}", style="yellow")


@app.command("list")
def list_(ctx: typer.Context) -> None:
    """Show each schedule: whether it is installed, when it is next due, and when it last ran."""
    from ..schedule import channels

    workspace: Workspace = ctx.obj
    inventory, store = workspace.inventory(), workspace.store()
    holders = _holders()
    last = {run.suite: run for run in store.runs()}
    wanted = {name: suite.schedule for name, suite in inventory.suites.items() if suite.schedule}
    names = list(dict.fromkeys([*wanted, *schedules.suites(store)]))
    for name in names:
        unit = entry.name(workspace.inventory_path, name)
        record = schedules.read(store, name) if unit in holders else None
        expression = Expression((record and record.expression) or wanted.get(name) or "* * * * *")
        if unit not in holders:
            state = "not installed; run `orch schedule install`"
        else:
            due = moment(expression.times_after(time.time(), 1)[0])
            output = (
                entry.log_path(store.folder, name)
                if cron in holders[unit]
                else f"journalctl --user -u {unit}"
            )
            state = f"installed with {holders[unit][0].NAME}; next {due}; log: {output}"
        ran = f"last run {last[name].name} on {moment(last[name].started)}" if name in last else "never run"
        shown = expression.text if record or name in wanted else "no schedule"
        out.print(clean(f"{name}  [{shown}]  {ran}; {state}"))
        if name not in wanted:
            err.print(
                clean(
                    f"warning: the inventory no longer schedules {name}. Run `orch schedule remove {name}`."
                )
            )
        elif Expression(wanted[name]).text != expression.text:
            err.print(clean(f"warning: the inventory now has [{wanted[name]}]. Run `orch schedule install`."))
    if not names:
        err.print(f"No suite in {inventory.path} has a schedule.")
    for channel in channels.configured(inventory.alerts):
        if undelivered := alerts.waiting(store, channel):
            err.print(
                f"warning: {count(undelivered, 'alert')} not yet delivered by {channel}. "
                "Try `orch schedule test-alert`."
            )


@app.command()
def remove(ctx: typer.Context, suites: Suites = None) -> None:
    """Remove this inventory's timers and crontab entries. Results stay."""
    workspace: Workspace = ctx.obj
    prefix = entry.prefix(workspace.inventory_path)
    ours = {unit: holders for unit, holders in _holders().items() if unit.startswith(prefix)}
    store = workspace.store() if workspace.store_dir.exists() else None
    # The inventory is not read: it may be broken, or gone.
    recorded = schedules.suites(store) if store else []
    known = {unit: unit.removeprefix(prefix) for unit in ours} | {
        prefix + entry.slug(name): name for name in recorded
    }
    units = [prefix + entry.slug(name) for name in suites] if suites else list(known)
    for name, unit in zip(suites or [], units, strict=False):
        if unit not in known:
            raise BadInput(f"No schedule is installed for {name!r}. {suggest(name, known.values())}")
    for unit in units:
        for scheduler in ours.get(unit, []):
            scheduler.remove(unit)
        if store:
            schedules.write(store, known[unit], None)
        out.print(f"{clean(known[unit])} is no longer scheduled.")
    if not units:
        err.print(f"No schedule is installed for {workspace.inventory_path}.")


@app.command()
def run(
    ctx: typer.Context,
    suite: Annotated[str, typer.Argument(metavar="SUITE")],
    env_file: EnvFile = None,
    report: Report = None,
) -> None:
    """One pass: run the suite, measure suspects again, refresh the report, and alert."""
    from ..schedule import one_pass, unattended

    workspace: Workspace = ctx.obj
    os.environ.update(unattended.read_env_file(env_file))
    # An installed suite that has left the inventory is no typo: its pass fails, and that is an alert.
    if not (workspace.store_dir.exists() and suite in schedules.suites(workspace.store())):
        _require_suite(workspace, suite)

    def log(message: alerts.Message) -> None:
        out.print("\n".join([message.subject, *message.lines]))

    err.print(f"{moment(time.time())} pass of {clean(suite)}")
    report = report or workspace.inventory_path.parent / "reports" / "index.html"
    outcome = one_pass.run_pass(
        workspace.inventory(), workspace.store(), suite, workspace.ssh_config, report, log
    )
    if outcome.passed_over:
        err.print(f"In use, and passed over: {clean(', '.join(outcome.passed_over))}.")
    for host, reason in outcome.all_skipped.items():
        err.print(clean(f"Nothing was measured on {host}: {reason}."))
    for problem in outcome.problems:
        err.print(f"orch: {clean(problem)}", style="red")
    err.print(
        f"Open findings: {len(outcome.findings)}; `orch check` lists them."
        if outcome.findings
        else "No findings."
    )
    raise typer.Exit(outcome.exit_code)


@app.command("test-alert")
def test_alert(ctx: typer.Context, env_file: EnvFile = None) -> None:
    """Send a test message on every channel under `alerts`."""
    from ..schedule import channels, unattended

    workspace: Workspace = ctx.obj
    os.environ.update(unattended.read_env_file(env_file))
    configured = channels.configured(workspace.inventory().alerts)
    if not configured:
        raise BadInput(f"{workspace.inventory_path} has no `alerts`. Add a webhook or an email there.")
    message = alerts.Message("orch: test alert", ["Findings of scheduled passes will arrive here."])
    exit_code = 0
    for name, send in configured.items():
        try:
            send(message)
            out.print(f"{name}: delivered")
        except OrchError as error:
            err.print(f"{name}: {error}", style="red")
            exit_code = max(exit_code, error.exit_code)
    raise typer.Exit(exit_code)


def _require_suite(workspace: Workspace, name: str) -> None:
    suites = workspace.inventory().suites
    if name not in suites:
        raise BadInput(f"{workspace.inventory_path} has no suite {name!r}. {suggest(name, suites)}")


def _holders() -> dict[str, list[ModuleType]]:
    """The schedulers that hold each installed entry."""
    found: dict[str, list[ModuleType]] = {}
    for scheduler in _SCHEDULERS if cron.available() else (systemd,):
        for name in scheduler.names():
            found.setdefault(name, []).append(scheduler)
    return found
