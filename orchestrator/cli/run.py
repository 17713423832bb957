import copy
import inspect
import shlex
import sys
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand

from ..analysis.targets import titles
from ..errors import BadInput, exit_code
from ..records import Run, Status
from ..store.database import has_store
from ..text import clean, count, duration
from . import drained, summary
from .context import Workspace, err, out

if TYPE_CHECKING:
    from ..plan import Plan, Request
    from ..rentals.quoting import Quote
    from ..run.fanout import Ending

app = typer.Typer()

DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the plan; measure nothing.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return once every host is started.")]


_SCRIPT_ARGUMENTS = "A script's own arguments go after `--`: orch run --script train.py -- --epochs 3"


@cache
def _request_options() -> list[Any]:
    """An option for each flag of Request. Made on first use, which spares `orch --help` the import."""
    from ..plan import Request

    def command() -> None: ...

    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            annotation=flag.type,
            default=typer.Option(
                False if flag.type is bool else None,
                str(flag.name),
                help=flag.help,
                metavar=flag.metavar,
                show_default=False,
                min=flag.min,
                max=flag.max,
            ),
        )
        for name, flag in Request.flags().items()
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    options = typer.Typer(add_completion=False)
    options.command()(command)
    return typer.main.get_command(options).params


class RequestCommand(TyperCommand):
    """Takes the flags of Request, and a command after `--`. It leaves both in `ctx.meta`."""

    own_help: ClassVar[dict[str, str | None]] = {}  # by field; None leaves its flag out

    @cached_property
    def _options(self) -> list[Any]:
        options = list(map(copy.copy, _request_options()))
        for option in options:
            option.help = self.own_help.get(option.name, option.help)
        return [option for option in options if option.help]

    def get_params(self, ctx: Any) -> list[Any]:
        return [*self._options, *super().get_params(ctx)]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        has_script = any(word.partition("=")[0] == "--script" for word in args)
        if args[split:] == ["--"] and not has_script:
            raise BadInput("There is no command after `--`. Give one, as in: orch run -- ./bench.sh")
        try:
            stray = super().parse_args(ctx, args[:split])
        except Exception as error:  # typer has no public name for NoSuchOption
            if has_script and hasattr(error, "possibilities") and hasattr(error, "format_message"):
                raise BadInput(f"{error.format_message()}. {_SCRIPT_ARGUMENTS}") from None
            raise
        if stray:
            raise BadInput(
                f"Unexpected {' '.join(stray[:3])!r}. Hosts go after --hosts, and lists take commas. If the "
                "shell expanded a pattern into file names, quote it (--hosts 'gpu-*')."
                + ("" if self.name == "verify" else " A command of your own goes after `--`.")
                + (f" {_SCRIPT_ARGUMENTS}" if has_script else "")
            )
        ctx.meta["flags"] = {option.name: ctx.params.pop(option.name) for option in self._options}
        ctx.meta["command"] = args[split + 1 :]
        return []


@app.command(
    cls=RequestCommand,
    context_settings={"allow_extra_args": True},
    options_metavar="[OPTIONS] [-- COMMAND...]",
)
def run(
    ctx: typer.Context,
    dry_run: DryRun = False,
    detach: Detach = False,
    retry: Annotated[
        str | None, typer.Option(metavar="RUN", help="Repeat what has no good result in that run.")
    ] = None,
) -> None:
    """Measure workloads, or a command or PyTorch script of your own, on the hosts."""
    from ..plan import Request

    workspace: Workspace = ctx.obj
    plan = _plan(workspace, Request.from_flags(ctx.meta["flags"], ctx.meta["command"], retry), retry, dry_run)
    started, ending = launch(workspace, plan, dry_run, detach)
    summary.close(workspace, started, ending)


def launch(workspace: Workspace, plan: "Plan", dry_run: bool, detach: bool) -> tuple[Run, "Ending"]:
    """Sees a plan to its end. With `dry_run` or `detach` it ends the command instead."""
    from ..run.consent import approved_quote, quote_for
    from ..run.start import begin

    drained.warn(workspace)
    for warning in plan.warnings:
        err.print(clean(warning), style="yellow")
    for word in () if plan.request.script else plan.unsent_files():  # a script's are among the warnings
        advice = f"To send it, add --file {shlex.quote(word)}"
        err.print(f"{word} is a file here, but is not sent to the hosts. {advice}")
    if dry_run:
        _show(workspace, plan, quote_for(plan))
        raise typer.Exit()
    ask = (lambda: typer.confirm("Rent?", err=True)) if sys.stdin and sys.stdin.isatty() else None
    quote = approved_quote(plan, detach, lambda text: err.print(clean(text)), ask)

    def announce(started: Run, targets: int) -> None:
        err.print(f"Run {started.name}: {count(targets, 'host')}")

    store = workspace.store()
    started, ending = begin(store, plan, workspace.ssh_config, quote, detach, announce)
    if detach and not ending.interrupted:
        out.print(started.name)
        name = started.name
        if started.finished:
            summary.tell(
                workspace, f"No host is at work, so run {name} has ended. `orch logs {name}` says why."
            )
        else:
            attach, cancel = (f"`orch {command} {name}`" for command in ("attach", "cancel"))
            summary.tell(workspace, f"{attach} follows and collects it; {cancel} stops it.")
            if plan.hooks and plan.hooks.after:
                err.print("Until one of those, the suite's `after` does not run.", style="yellow")
        summary.raise_alarms(workspace, ending)
        raise typer.Exit(exit_code(store.cells(started), failed=ending.failed, detached=True))
    return started, ending


def snapshots_for(workspace: Workspace, dry_run: bool) -> Path | None:
    """Where a plan packs its files. A store that cannot be written is refused before that."""
    from ..run.prepare import snapshots_of

    if dry_run:
        return None
    if has_store(workspace.store_dir):
        workspace.store().require_writable()
    return snapshots_of(workspace.store_dir)


def _plan(workspace: Workspace, given: "Request", retry: str | None, dry_run: bool) -> "Plan":
    from ..inventory.patterns import NoSuchHost
    from ..plan import build
    from ..run.retry import plan_retry

    inventory = workspace.inventory()
    snapshots = snapshots_for(workspace, dry_run)
    if retry:
        if plan := plan_retry(inventory, workspace.store(), retry, given, snapshots):
            return plan
        err.print("Every cell of that run has a good result, or does not apply. Nothing to repeat.")
        raise typer.Exit()
    try:
        return build(inventory, given.with_suite(inventory), snapshots)
    except NoSuchHost as error:
        if given.hosts and Path(given.hosts).exists():
            raise BadInput(
                f"{error}\n{given.hosts} is a file here: the shell seems to have expanded an unquoted "
                "pattern. Quote it, as in --hosts 'gpu-*'."
            ) from None
        raise


def _show(workspace: Workspace, plan: "Plan", quote: "Quote | None") -> None:
    from ..run.preview import preview
    from ..run.tally import least_duration

    budget = plan.ab and plan.ab.budget
    previews = preview(plan, workspace.store(), workspace.ssh_config)
    table = summary.plain_table("host", "device", "workload", "runtime", "expected")
    cells = [cell for shown in previews.values() for cell in shown.cells]
    times = [seconds for shown in previews.values() for seconds in shown.seconds]
    lengths = [seconds for shown in previews.values() for seconds in shown.least_seconds]
    for cell, title, seconds, least in zip(cells, titles(cells), times, lengths, strict=True):
        expected = f"at least {least_duration(least)}" if least else "no history"
        expected = duration(seconds) if seconds else expected
        expected = "until a verdict" if budget else expected
        expected = expected if cell.status is Status.PENDING else f"{cell.status}: {cell.reason}"
        table.add_row(cell.host, cell.device or "?", title, cell.runtime or "", clean(expected))
    out.print(table, soft_wrap=False)
    for host, shown in previews.items():
        for environment in shown.environments:
            out.print(clean(f"{host}: {environment}"))
    if any(not cell.device for cell in cells):
        for name in dict.fromkeys(task.workload for task in plan.tasks if task.cards_only):
            out.print(f"A host that has not been seen yet also runs {name}, if it has a GPU.")
    for key, command in (("Before", plan.hooks.before), ("After", plan.hooks.after)) if plan.hooks else ():
        if command:
            out.print(clean(f"{key} each host, a real run does this here: {command.strip()}"))
    if budget:
        out.print(f"Each host's budget for the rounds is {duration(budget)}.")
    elif longest := max(shown.total_seconds for shown in previews.values()):
        unknown = any(s is None and c.status is Status.PENDING for c, s in zip(cells, times, strict=True))
        limit = plan.request.max_time or longest
        basis = "Expected" if any(lengths) else "Expected from history"
        how = "more than" if unknown and longest <= limit else "about"
        out.print(f"{basis}: {how} {duration(min(longest, limit))}.")
    if quote:
        out.print(clean(quote.text))
