"""How a run ended: the closing table, and each failure with the commands for its log and a retry."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..agent.protocol.collected import LEFT_OUT
from ..agent.protocol.samples import reading
from ..analysis import ab, fairness, ratings, targets, underuse
from ..analysis.ceilings import Ceilings
from ..analysis.compare import Verdict
from ..analysis.results import Result
from ..analysis.targets import titles
from ..errors import exit_code
from ..paths import DEFAULT_INVENTORY, default_store
from ..records import FAILURES, MISSING, Case, Cell, Run, Status
from ..rentals import ledger
from ..store import Store, collected
from ..store.ongoing import LAUNCHED, Ongoing
from ..text import clean, commas, count, dollars, exact_duration, listing, one_line
from .context import Workspace, err, out, print_json
from .layout import aligned

if TYPE_CHECKING:
    from ..run.fanout import Ending

_MOST_EXPLAINED = 20
_LOG_LINES = 4


def close(workspace: Workspace, run: Run, ending: "Ending", as_json: bool = False) -> None:
    store = workspace.store()
    cells = store.cells(run)
    try:
        variants = show(workspace, run, cells, as_json)
        slower = [row for row in variants if row.comparison.verdict is Verdict.SLOWER]
        is_refused = bool(slower and run.ab and run.ab.fail_if_slower)
        for name, error in list(ending.left_open.items())[:_MOST_EXPLAINED]:
            if not any(cell.host == name and cell.status is Status.UNREACHABLE for cell in cells):
                tell(workspace, f"{name}  {error}")
        if advice := way_on(Ongoing(store, run)):
            tell(workspace, advice)
        elif not variants and any(cell.status in FAILURES | MISSING for cell in cells):
            tell(workspace, f"`orch run --retry {run.name}` repeats what has no good result.")
        mention_bill(run)
        if any(cell.status is Status.OK for cell in cells):
            tell(workspace, f"Run {run.name} is stored. `orch report` draws the comparison.")
        if is_refused:
            letters = listing(sorted({row.letter for row in slower}), 26)
            err.print(f"--fail-if-slower fails this run: {letters} came out {slower[0].word}.", style="red")
        print_verdicts(variants, err if as_json else out)
    finally:
        raise_alarms(workspace, ending)
    raise typer.Exit(exit_code(cells, failed=ending.failed or is_refused, interrupted=ending.interrupted))


def _place_options(workspace: Workspace) -> str:
    """As in ` --store DIR`: what a further command needs to find the same inventory, store and hosts."""
    places = (
        ("--inventory", workspace.inventory_path, "ORCH_INVENTORY", DEFAULT_INVENTORY),
        ("--store", workspace.store_dir, "ORCH_STORE", default_store(workspace.inventory_path)),
        ("--ssh-config", workspace.ssh_config, "ORCH_SSH_CONFIG", None),
    )
    words = []
    for flag, given, variable, usual in places:
        if given != (Path(os.environ[variable]) if os.environ.get(variable) else usual):
            words += [flag, str(given)]
    return clean("".join(f" {shlex.quote(word)}" for word in words))


def with_places(text: str, workspace: Workspace, after: str = "`") -> str:
    """Gives each `orch ...` command in a message the options by which it finds the same store."""
    return text.replace(f"{after}orch ", f"{after}orch{_place_options(workspace)} ")


def tell(workspace: Workspace, text: str, style: str | None = None, console: Console = err) -> None:
    """Prints a message that may advise commands."""
    console.print(clean(with_places(text, workspace)), style=style)


def raise_alarms(workspace: Workspace, ending: "Ending") -> None:
    for alarm in ending.alarms:
        tell(workspace, alarm, "bold red")


def show(workspace: Workspace, run: Run, cells: list[Cell], as_json: bool = False) -> list[ab.Row]:
    """A run's results, its warnings and failures, and where its collected files are. Returns its variants."""
    store = workspace.store()
    store.load_traces(cells)
    results = [Result(cell) for cell in cells]
    variants = ab.rows(results)
    if as_json:
        margin = run.ab.margin if run.ab else None
        print_json({"run": run.name, "margin": margin, "rows": [row.to_json() for row in variants]})
    elif variants:
        out.print(_variants_table(variants), soft_wrap=False)
    else:
        print_results(results, Ceilings.stored(store, cells))
    _explain_warnings(results)
    _explain_precisions(cells)
    _explain_missing(workspace, run, cells)
    if (folder := collected.run_folder(store, run)).exists():
        (err if as_json else out).print(clean(f"Collected files: {folder}"))
    return variants


def print_verdicts(variants: Sequence[ab.Row], console: Console = out) -> None:
    for where, row in ab.contenders(variants):
        console.print(clean(f"{where}  {row.sentence}.".lstrip()), style="bold")


def _variants_table(variants: Sequence[ab.Row]) -> Table:
    table = plain_table("host", "device", "", "variant", "result", "rounds", "verdict", "notes")
    for row in variants:
        cell, result = row.cell, row.result
        figure = Text(one_line(result.metrics[cell.metric].figure) or cell.status, _style(result))
        what = Text(cell.host), cell.device or "", row.letter, Text(row.title)
        notes = Text(commas(*result.notes, _how_it_ran(cell, Ceilings())))
        table.add_row(*what, figure, str(row.rounds or ""), row.word, notes)
        for name, metric, verdict in row.further:
            words = Text(f"  {one_line(name)}"), Text(one_line(metric.figure))
            table.add_row("", "", "", *words, "", verdict.for_any_metric if verdict else "")
    return table


def way_on(ongoing: Ongoing) -> str | None:
    """The next step for a run that has not ended on every host."""
    if not (hosts := list(ongoing.unfinished())):
        return None
    run = ongoing.run.name
    steps = f"`orch attach {run}` collects it, `orch cancel {run}` stops it"
    if LAUNCHED not in ongoing.unfinished().values():
        steps = f"no trial was started there. `orch attach {run}` goes on, `orch cancel {run}` closes it"
    if ongoing.cancelled:
        steps = f"its work may be going on. `orch cancel {run}` stops and collects it"
    rented = {entry.host for entry in ledger.of_run(ongoing.store, ongoing.run.id)}
    launched = [name for name, stage in ongoing.unfinished().items() if stage == LAUNCHED and name in rented]
    losses = [f"{n}: {lost}." for n in launched if (lost := ledger.loss(ongoing.store, ongoing.run.id, n))]
    if len(losses) == len(hosts):
        return "\n".join([*losses, f"`orch cancel {run}` closes run {run}."])
    advice = f"Run {run} has not ended on {listing(hosts, 5)}: {steps}. Add --forget to give up a lost host."
    return "\n".join([advice, *losses])


def mention_bill(run: Run) -> None:
    if run.bill_usd is not None:
        err.print(f"The rentals cost about {dollars(run.bill_usd)}, by our estimate.")


def mention_other_runs(store: Store, meant: Run) -> None:
    """`last` is the newest run, which need not be the one that is still going."""
    if going := [run.name for run in store.runs() if not (run.finished or run.source or run.id == meant.id)]:
        err.print(f"Other runs that have not ended: {listing(going, 20)}. Name one by its number.")


def plain_table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def print_results(results: Sequence[Result], ceilings: Ceilings | None = None) -> None:
    """A table, or a block for each cell where further metrics or remarks would not fit in one."""
    titled = list(zip(results, titles([result.cell for result in results]), strict=True))
    remarks = {r: text for r in results if (text := _how_it_ran(r.cell, ceilings or Ceilings()))}
    table, unlimited = _table(titled, remarks), out.options.update_width(sys.maxsize)
    has_more = remarks or any(result.further_metrics for result in results)
    if has_more and out.measure(table, options=unlimited).maximum > out.width:
        _print_blocks(titled, remarks)
    else:
        out.print(table, soft_wrap=False)


def _how_it_ran(cell: Cell, ceilings: Ceilings) -> str:
    if not cell.values:
        return ""
    chosen, usage = fairness.chosen_precision(cell), ceilings.usage(cell)
    seconds = reading(cell.details.get("compile_seconds"))
    compiled = seconds and f"compiled in {exact_duration(seconds)}"
    batch = fairness.chosen_batch(cell)
    shares = (each and each.brief for each in (usage, ratings.of(cell)))
    return commas(chosen and f"in {chosen}", batch and f"at batch {batch}", compiled, *shares)


def _table(titled: list[tuple[Result, str]], remarks: dict[Result, str]) -> Table:
    table = plain_table("host", "device", "workload", "result", "95 % interval", "trials", "notes")
    if remarks:
        table.add_column("how it ran")
    for result, title in titled:
        cell, score = result.cell, result.metrics[result.cell.metric]
        what = Text(cell.host), cell.device or "", Text(title)
        figure = Text(one_line(score.figure) or cell.status, _style(result))
        notes = [", ".join(result.notes), *([remarks[result]] if result in remarks else [])]
        table.add_row(*what, figure, score.interval, str(_trials(cell) or ""), *map(Text, notes))
        for name, metric in result.further_metrics.items():
            table.add_row("", "", Text(f"  {one_line(name)}"), Text(one_line(metric.figure)), metric.interval)
    return table


def _print_blocks(titled: list[tuple[Result, str]], remarks: dict[Result, str]) -> None:
    good = (result for result, _ in titled if result.value is not None)
    words = [[name, m.figure, m.interval] for result in good for name, m in result.metrics.items()]
    lines = iter(aligned([["metric", "result", "95 % interval"], *words]))
    out.print(f"  {next(lines)}")
    for result, title in titled:
        cell = result.cell
        outcome = cell.status if result.value is None else count(_trials(cell), "trial")
        heading = filter(None, [cell.host, cell.device, title, commas(outcome, *result.notes)])
        out.print(clean("  ".join(heading)), style=_style(result))
        for _ in () if result.value is None else result.metrics:
            out.print(f"  {next(lines)}")
        if result in remarks:
            out.print(f"  {remarks[result]}")


def _style(result: Result) -> str:
    return "bold" if result.value is not None else "red" if result.cell.status in FAILURES else "yellow"


def _trials(cell: Cell) -> int:
    return len(cell.values or [trial for trial in cell.trials if trial.status is not Status.CANCELLED])


def _explain_warnings(results: Sequence[Result]) -> None:
    """Print one warning of each kind per host; the report has them all."""
    examples: dict[tuple[str, str, str], str] = {}
    for result, title in zip(results, titles([result.cell for result in results]), strict=True):
        cell, good = result.cell, result.value is not None
        if good and result.throttle.throttled:
            examples.setdefault((cell.host, "throttled", ""), f"{title}: {result.throttle.evidence}")
        # A failed trial's files are often the ones that are wanted.
        for warning in result.warnings if good else (w for w in cell.warnings if w.kind == LEFT_OUT):
            own = cell.workload if warning.kind == underuse.KIND else ""  # each has a remedy of its own
            examples.setdefault((cell.host, warning.kind, own), f"{title}: {warning.message}")
    for (host, kind, _), message in list(examples.items())[:_MOST_EXPLAINED]:
        err.print(clean(f"{host}  {kind}  {message}"), style="yellow")


def _explain_precisions(cells: Sequence[Cell]) -> None:
    by_case: dict[Case, list[Cell]] = {}
    for cell in filter(fairness.chosen_precision, cells):
        by_case.setdefault(cell.case, []).append(cell)
    for group in by_case.values():
        if unlike := fairness.unlike_precisions((targets.name(cell), cell) for cell in group):
            err.print(clean(f"{group[0].workload}  {unlike}"), style="yellow")


def _retry_command(store: Store, run: Run, cell: Cell) -> str | None:
    from ..run.start import readable_plan

    plan = readable_plan(store, run)
    # Only a retry can name one node of an `each_node` host, or has the suite's `before` and `after`.
    if plan and (cell.host in plan.entries or plan.hooks) and not run.ab:
        return f"orch run --retry {run.name} --hosts {shlex.quote(cell.host)}"
    if not cell.reproduce:
        return None
    command, *words = shlex.split(cell.reproduce)[1:]
    if plan and command == "run":  # what the stored command leaves out, as it makes no other case
        end = [*words, "--"].index("--")
        words[end:end] = plan.request.pacing_flags(trials="--trials" not in words[:end])
    return f"orch {command} {shlex.join(words)}"


def _explain_missing(workspace: Workspace, run: Run, cells: Sequence[Cell]) -> None:
    def offer(heading: str, command: str) -> None:
        err.print(clean(with_places(heading + command, workspace, after=heading)))

    alike: dict[tuple[str, Status, str | None], list[tuple[Cell, str]]] = {}
    for cell, title in zip(cells, titles(cells), strict=True):
        if cell.status not in (Status.OK, Status.PENDING):
            alike.setdefault((cell.host, cell.status, cell.reason), []).append((cell, title))
    worst_first = sorted(alike.values(), key=lambda group: group[0][0].status not in FAILURES)
    for group in worst_first[:_MOST_EXPLAINED]:
        cell, title = group[0]
        what = title if len(group) == 1 else f"{len(group)} cells"
        failed = cell.status in FAILURES
        tell(workspace, f"{cell.host}  {what}  {cell.status}: {cell.reason}", "red" if failed else None)
        if failed and cell.trials:
            for line in _last_lines(cell.trials[-1].log):
                if line != cell.reason:
                    err.print(f"  {line[:300]}", style="dim")
            offer("  log:    ", f"orch logs {run.name} --hosts {shlex.quote(cell.host)}")
            if retry := _retry_command(workspace.store(), run, cell):
                offer("  retry:  ", retry)
    if len(alike) > _MOST_EXPLAINED:
        offer(f"{len(alike) - _MOST_EXPLAINED} more reasons: ", f"orch logs {run.name}")


def _last_lines(log: str) -> list[str]:
    """Without binary output, which would hide what the program said."""
    lines = clean(log).strip().splitlines()
    return [line for line in lines if 5 * line.count("\ufffd") <= len(line)][-_LOG_LINES:]
