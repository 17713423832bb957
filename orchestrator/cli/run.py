import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from ..agent import runtimes
from ..errors import BadInput
from ..records import Run, Status
from ..text import clean, count, duration
from . import summary
from .context import Workspace, err, out

if TYPE_CHECKING:
    from ..plan import Plan
    from ..rentals.renting import Quote

app = typer.Typer()


class WithCommand(TyperCommand):
    """Only what follows `--` is a command; a stray word is a mistake."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            split = args.index("--")
            args, ctx.meta["command"] = args[:split], args[split + 1 :]
            if not ctx.meta["command"]:
                raise BadInput("There is no command after `--`. Give one, as in: orch run -- ./bench.sh")
        if stray := super().parse_args(ctx, args):
            raise BadInput(
                f"Unexpected {' '.join(stray[:3])!r}. If the shell expanded a pattern into file names, quote "
                "it (--hosts 'gpu-*'). Lists take commas; a command of your own goes after `--`."
            )
        return []


def _option(help: str, metavar: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **limits)


@app.command(
    cls=WithCommand, context_settings={"allow_extra_args": True}, options_metavar="[OPTIONS] [-- COMMAND...]"
)
def run(
    ctx: typer.Context,
    hosts: Annotated[
        str | None, _option("Names, globs, ranges, @tags; ! leaves out. Quote it.", "PATTERN")
    ] = None,
    workloads: Annotated[str | None, _option("By default linpack, bert and gru-tagger.", "A,B")] = None,
    suite: Annotated[str | None, _option("A suite of the inventory.", "NAME")] = None,
    sets: Annotated[
        list[str] | None, _option("A parameter's values; repeat for a matrix.", "NAME=V1,V2", "--set")
    ] = None,
    device: Annotated[
        str | None, _option("auto, cpu, gpu, gpuN, each or together.", "DEVICE", "--device")
    ] = None,
    label: Annotated[str | None, _option("Names the state of the hosts, such as '90% fans'.", "TEXT")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Small sizes, for a first look.")] = False,
    trials: Annotated[
        int | None, _option("By default 3 to 10, until precise.", "N", min=1, max=100_000)
    ] = None,
    runtime: Annotated[str | None, _option(", ".join(runtimes.CHOICES) + ".", "R")] = None,
    files: Annotated[list[str] | None, _option("Send this along with COMMAND.", "PATH", "--file")] = None,
    timeout: Annotated[str | None, _option("Per trial; by default 30m.", "TIME")] = None,
    max_time: Annotated[str | None, _option("For all of a host's trials.", "TIME")] = None,
    wait: Annotated[str | None, _option("For a busy machine; by default 30m.", "TIME")] = None,
    cool_down: Annotated[str | None, _option("A pause before each trial.", "TIME")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan; measure nothing.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Return once every host is started.")] = False,
    retry: Annotated[str | None, _option("Repeat what has no good result in that run.", "RUN")] = None,
    max_cost: Annotated[float | None, _option("The most that rentals may cost.", "USD", min=0)] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Rent without asking.")] = False,
) -> None:
    """Measure workloads, or a command of your own, on the hosts."""
    from ..run.start import begin, quote_for

    workspace: Workspace = ctx.obj
    given = {
        "hosts": hosts,
        "workloads": None if workloads is None else [name.strip() for name in workloads.split(",")],
        "command": ctx.meta.get("command"),
        "sets": sets,
        "files": files,
        "device": device,
        "label": label and " ".join(clean(label).split()),
        "quick": quick or None,
        "trials": trials,
        "runtime": runtime,
        "max_cost": max_cost,
        **_durations(timeout=timeout, max_time=max_time, wait=wait, cool_down=cool_down),
    }
    given = {name: value for name, value in given.items() if value is not None}
    for option, value in {"suite": suite, "retry": retry, "label": given.get("label")}.items():
        if value == "":  # as from a shell variable that is not set
            raise BadInput(f"--{option} is empty. Give it a value, or leave it out.")
    _check(given, suite, retry)
    plan = _plan(workspace, given, suite, retry, dry_run)
    _point_out_unsent_files(plan)
    quote = quote_for(plan)
    if dry_run:
        _show(workspace, plan, quote)
        return
    if detach and plan.request.hosts_at_once:
        raise BadInput("A suite with `hosts_at_once` starts hosts as others end, so it cannot take --detach.")
    if quote and quote.spends:
        _get_consent(quote, plan, yes, detach)

    def announce(started: Run, targets: int) -> None:
        err.print(f"Run {started.name}: {count(targets, 'host')}")

    started, ending = begin(workspace.store(), plan, workspace.ssh_config, quote, detach, announce)
    if detach and not ending.interrupted:
        out.print(started.name)
        err.print("`orch attach` follows and collects it; `orch cancel` stops it.")
        ended = [
            cell
            for cell in workspace.store().cells(started)
            if cell.status not in (Status.PENDING, Status.SKIPPED)
        ]
        raise typer.Exit(summary.exit_code(ended))
    summary.close(workspace.store(), started, ending.interrupted, ending.leaks)


def _durations(**texts: str | None) -> dict[str, float]:
    from ..inventory.values import parse_duration

    seconds = {}
    for name, text in texts.items():
        try:
            if text is not None:
                seconds[name] = parse_duration(text)
            if name in ("timeout", "max_time") and not 0 < seconds.get(name, 1) < 1e8:
                raise ValueError("it must be above 0, and below three years")
        except ValueError as error:
            raise BadInput(f"--{name.replace('_', '-')}: {error}.") from None
    return seconds


def _check(given: dict[str, Any], suite: str | None, retry: str | None) -> None:
    sources = {
        "--workloads": given.get("workloads"),
        "--suite": suite,
        "--retry": retry,
        "a command": given.get("command"),
    }
    if len(used := [name for name, value in sources.items() if value is not None]) > 1:
        raise BadInput(f"{' and '.join(used)} each say what to run. Give only one.")
    if "files" in given and "command" not in given:
        raise BadInput("--file goes with a command after `--`. A workload of the inventory has `files:`.")
    if retry and {"sets", "device", "quick", "label"} & set(given):
        raise BadInput("--retry repeats the same cells, so it takes no --set, --device, --quick or --label.")
    if not re.fullmatch(r"auto|cpu|each|together|gpu[0-9]{0,3}", given.get("device", "auto")):
        raise BadInput(
            f"--device {given['device']} is not valid. Use auto, cpu, gpu, gpuN, each or together."
        )
    if given.get("runtime", "auto") not in runtimes.CHOICES:
        raise BadInput(
            f"--runtime {given['runtime']} is not valid. Use one of {', '.join(runtimes.CHOICES)}."
        )


def _plan(
    workspace: Workspace, given: dict[str, Any], suite: str | None, retry: str | None, dry_run: bool
) -> "Plan":
    from ..inventory.patterns import NoSuchHost
    from ..plan import Request, build
    from ..run.prepare import snapshots_of
    from ..run.retry import plan_retry

    inventory = workspace.inventory()
    snapshots = None if dry_run else snapshots_of(workspace.store_dir)
    if retry:
        if plan := plan_retry(inventory, workspace.store(), retry, given, snapshots):
            return plan
        err.print("Every cell of that run has a good result, or does not apply. Nothing to repeat.")
        raise typer.Exit()
    request = (Request.for_suite(inventory, suite) if suite else Request()).model_copy(update=given)
    pattern = given.get("hosts")
    try:
        return build(inventory, request, snapshots)
    except NoSuchHost as error:
        if pattern and Path(pattern).exists():
            raise BadInput(
                f"{error}\n{pattern} is a file here: the shell seems to have expanded an unquoted pattern. "
                "Quote it, as in --hosts 'gpu-*'."
            ) from None
        raise


def _point_out_unsent_files(plan: "Plan") -> None:
    sent = [Path(file).resolve() for workload in plan.workloads.values() for file in workload.files]
    for word in plan.request.command:
        if (
            os.path.isfile(word)
            and not os.path.isabs(word)
            and not any(map(Path(word).resolve().is_relative_to, sent))
        ):
            err.print(f"{word} is a file here, but is not sent to the hosts. To send it, add --file {word}")


def _get_consent(quote: "Quote", plan: "Plan", yes: bool, detach: bool) -> None:
    if detach:
        raise BadInput(
            "--detach cannot be used when renting: the controller must stay up to destroy the boxes."
        )
    err.print(clean(quote.text))
    if not quote.offers:
        return
    if not sys.stdin.isatty():
        if not yes or plan.request.max_cost is None:
            raise BadInput(
                "Renting with no terminal to ask on needs both --yes and --max-cost. Nothing was rented."
            )
    elif not yes and not typer.confirm("Rent?", err=True):
        raise BadInput("Nothing was rented.")


def _show(workspace: Workspace, plan: "Plan", quote: "Quote | None") -> None:
    from ..run.preview import preview

    previews = preview(plan, workspace.store(), workspace.ssh_config)
    table = summary.plain_table("host", "device", "workload", "runtime", "expected")
    cells = [cell for shown in previews.values() for cell in shown.cells]
    times = [seconds for shown in previews.values() for seconds in shown.seconds]
    for cell, title, seconds in zip(cells, summary.titles(cells), times, strict=True):
        expected = duration(seconds) if seconds else "no history"
        expected = expected if cell.status is Status.PENDING else f"{cell.status}: {cell.reason}"
        table.add_row(cell.host, cell.device or "?", title, cell.runtime or "", clean(expected))
    out.print(table, soft_wrap=False)
    for host, shown in previews.items():
        for environment in shown.environments:
            out.print(clean(f"{host}: {environment}"))
    if longest := max(sum(filter(None, shown.seconds)) for shown in previews.values()):
        unknown = any(s is None and c.status is Status.PENDING for c, s in zip(cells, times, strict=True))
        out.print(f"Expected from history: {'more than' if unknown else 'about'} {duration(longest)}.")
    if quote:
        out.print(clean(quote.text))
