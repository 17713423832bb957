"""How a run ended: the closing table, and each failure with the commands for its log and a retry."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer
from rich.table import Table
from rich.text import Text

from ..analysis.results import Result
from ..errors import exit_code
from ..records import FAILURES, MISSING, Cell, Run, Status, format_params
from ..rentals import ledger
from ..store import Store
from ..store.ongoing import LAUNCHED, Ongoing
from ..text import clean, dollars, listing, number
from .context import err, out

if TYPE_CHECKING:
    from ..run.fanout import Ending

_MOST_EXPLAINED = 20
_LOG_LINES = 4


def close(store: Store, run: Run, ending: "Ending") -> None:
    cells = store.cells(run)
    store.load_traces(cells)
    results = [Result(cell) for cell in cells]
    try:
        out.print(_table(results), soft_wrap=False)
        _explain_warnings(results)
        _explain_missing(store, run, cells)
        for name, error in list(ending.left_open.items())[:_MOST_EXPLAINED]:
            if not any(cell.host == name and cell.status is Status.UNREACHABLE for cell in cells):
                err.print(clean(f"{name}  {error}"))
        if advice := way_on(Ongoing(store, run)):
            err.print(advice)
        elif any(cell.status in FAILURES | MISSING for cell in cells):
            err.print(f"`orch run --retry {run.name}` repeats what has no good result.")
        if run.bill_usd is not None:
            err.print(f"The rentals cost about {dollars(run.bill_usd)}, by our estimate.")
        if any(cell.status is Status.OK for cell in cells):
            err.print(f"Run {run.name} is stored. `orch report` draws the comparison.")
    finally:
        for leak in ending.leaks:
            err.print(clean(leak), style="bold red")
    raise typer.Exit(exit_code(cells, failed=ending.failed, interrupted=ending.interrupted))


def way_on(ongoing: Ongoing) -> str | None:
    """The next step for a run that has not ended on every host."""
    if not (hosts := list(ongoing.unfinished())):
        return None
    run = ongoing.run.name
    steps = f"`orch attach {run}` collects it, `orch cancel {run}` stops it"
    if ongoing.cancelled:
        steps = f"its work may be going on. `orch cancel {run}` stops and collects it"
    rented = {entry.host for entry in ledger.of_run(ongoing.store, ongoing.run.id)}
    launched = [name for name, stage in ongoing.unfinished().items() if stage == LAUNCHED and name in rented]
    losses = [f"{n}: {lost}." for n in launched if (lost := ledger.loss(ongoing.store, ongoing.run.id, n))]
    if len(losses) == len(hosts):
        return "\n".join([*losses, f"`orch cancel {run}` closes run {run}."])
    advice = f"Run {run} has not ended on {listing(hosts, 5)}: {steps}. Add --forget to give up a lost host."
    return "\n".join([advice, *losses])


def mention_other_runs(store: Store, meant: Run) -> None:
    """`last` is the newest run, which need not be the one that is still going."""
    if going := [run.name for run in store.runs() if not (run.finished or run.source or run.id == meant.id)]:
        err.print(f"Other runs that have not ended: {listing(going, 20)}. Name one by its number.")


def titles(cells: Sequence[Cell]) -> list[str]:
    """Each cell's workload, with the parameters that tell it from the others."""
    seen: dict[tuple[str, str], set[object]] = {}
    for cell in cells:
        for name, value in cell.params.items():
            seen.setdefault((cell.workload, name), set()).add(value)
    varying = ({n: v for n, v in cell.params.items() if len(seen[cell.workload, n]) > 1} for cell in cells)
    return [
        clean(f"{cell.workload} {format_params(params)}".strip())
        for cell, params in zip(cells, varying, strict=True)
    ]


def plain_table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _table(results: Sequence[Result]) -> Table:
    table = plain_table("host", "device", "workload", "result", "95 % interval", "trials", "notes")
    for result, title in zip(results, titles([result.cell for result in results]), strict=True):
        cell, interval, notes = result.cell, "", []
        if result.value is None:
            score = Text(cell.status, "red" if cell.status in FAILURES else "yellow")
        else:
            score = Text(f"{number(result.value)} {cell.unit}", "bold")
            notes = [f"throttled: {result.throttle.kind}"] if result.throttle.throttled else []
            notes += dict.fromkeys(warning.kind for warning in result.warnings)
        if result.ci_low is not None and result.ci_high is not None:
            interval = f"{number(result.ci_low)} to {number(result.ci_high)}"
        trials = str(len(cell.values or cell.trials) or "")
        table.add_row(
            Text(cell.host), cell.device or "", Text(title), score, interval, trials, Text(", ".join(notes))
        )
    return table


def _explain_warnings(results: Sequence[Result]) -> None:
    """Print one warning of each kind per host; the report has them all."""
    examples: dict[tuple[str, str], str] = {}
    for result in (result for result in results if result.value is not None):
        cell = result.cell
        if result.throttle.throttled:
            examples.setdefault((cell.host, "throttled"), f"{cell.workload}: {result.throttle.evidence}")
        for warning in result.warnings:
            examples.setdefault((cell.host, warning.kind), f"{cell.workload}: {warning.message}")
    for (host, kind), message in list(examples.items())[:_MOST_EXPLAINED]:
        err.print(clean(f"{host}  {kind}  {message}"), style="yellow")


def _retry_command(store: Store, run: Run, cell: Cell) -> str | None:
    from ..run.start import stored_plan

    # Only a retry can name one node of an `each_node` host.
    if Ongoing(store, run).plan() and cell.host in stored_plan(store, run).entries:
        return f"orch run --retry {run.name} --hosts {shlex.quote(cell.host)}"
    return cell.reproduce


def _explain_missing(store: Store, run: Run, cells: Sequence[Cell]) -> None:
    alike: dict[tuple[str, Status, str | None], list[tuple[Cell, str]]] = {}
    for cell, title in zip(cells, titles(cells), strict=True):
        if cell.status not in (Status.OK, Status.PENDING):
            alike.setdefault((cell.host, cell.status, cell.reason), []).append((cell, title))
    worst_first = sorted(alike.values(), key=lambda group: group[0][0].status not in FAILURES)
    for group in worst_first[:_MOST_EXPLAINED]:
        cell, title = group[0]
        what = title if len(group) == 1 else f"{len(group)} cells"
        failed = cell.status in FAILURES
        err.print(clean(f"{cell.host}  {what}  {cell.status}: {cell.reason}"), style="red" if failed else "")
        if failed and cell.trials:
            for line in clean(cell.trials[-1].log).strip().splitlines()[-_LOG_LINES:]:
                err.print(f"  {line[:300]}", style="dim")
            err.print(f"  log:    orch logs {run.name} --hosts {shlex.quote(cell.host)}")
            err.print(clean(f"  retry:  {_retry_command(store, run, cell)}"))
    if len(alike) > _MOST_EXPLAINED:
        err.print(f"{len(alike) - _MOST_EXPLAINED} more reasons: orch logs {run.name}")
