"""orch explain"""

from collections.abc import Iterator
from typing import Annotated

import typer

from ..analysis import targets
from ..analysis.attempts import latest
from ..analysis.compare import TIE_MARGIN, Verdict, against, compare
from ..analysis.explain import SAME_WORK, causes
from ..analysis.results import Result
from ..errors import BadInput
from ..text import clean, number
from .context import Workspace, out

app = typer.Typer()

Target = Annotated[str, typer.Argument(metavar="TARGET", help="HOST[:DEVICE][@LABEL]")]


@app.command()
def explain(ctx: typer.Context, first: Target, second: Target) -> None:
    """Say why one of two targets is slower, strongest evidence first."""
    workspace: Workspace = ctx.obj
    store = workspace.store()
    results = [Result(cell) for cell in latest(store.cells())]
    ours, theirs = targets.resolve(first, results), targets.resolve(second, results)
    lines = [(a, b, comparison) for a, b, comparison in against(ours.values(), theirs) if b is not None]
    if not lines:
        raise BadInput(f"'{first}' and '{second}' have no workload in common. Run one on both.")
    if all(a is b for a, b, _ in lines):
        raise BadInput(f"'{first}' and '{second}' are the same results. Name another host, device or label.")
    store.load_traces(result.cell for result in [*ours.values(), *theirs.values()])
    for a, b, comparison in lines:
        out.print(clean(targets.case_name(a.cell)), style="bold")
        told, speedup = [], compare(a, b, SAME_WORK).speedup
        if comparison.speedup is None:
            told.append(f"{targets.name(a.cell)} against {targets.name(b.cell)}: {comparison.verdict}")
            told.append(f"  {comparison.reason}")
            told += ["  They are never ranked together, but they did the same work."] if speedup else []
        if speedup:
            slow, fast = (a, b) if speedup < 1 else (b, a)
            told += _account(slow, fast, results)
        out.print(clean("".join(f"  {line}\n" for line in told)))
    for machine in {r.cell.host: r.cell.machine for r in lines[0][:2]}.values():
        if machine.notes:
            out.print(clean(f"Notes on {machine.name}: {machine.notes}"))


def _account(slow: Result, fast: Result, results: list[Result]) -> Iterator[str]:
    comparison = compare(fast, slow, SAME_WORK)
    slower, faster = targets.name(slow.cell), targets.name(fast.cell)
    figures = f"{number(slow.value or 0)} against {number(fast.value or 0)} {slow.cell.unit}"
    if comparison.verdict is Verdict.TIE:
        yield f"A tie: {slower} and {faster} are within {TIE_MARGIN:.0%} ({figures})."
        return
    if comparison.verdict is Verdict.UNKNOWN:
        yield f"{slower} looks {comparison.speedup:.2f} times slower than {faster} ({figures}),"
        yield f"but that is not proven: {comparison.reason}."
    else:
        interval = f"95 % interval {comparison.ci_low:.2f} to {comparison.ci_high:.2f}"
        yield f"{slower} is {comparison.speedup:.2f} times slower than {faster} ({figures}; {interval})."
    found = causes(slow, fast, _streams(slow, fast, results))
    for cause in found:
        yield f"  {'measured: ' if cause.measured else 'suspected:'} {cause.text}"
    if not any(cause.measured for cause in found):
        unseen = [r.cell.host for r in (slow, fast) if r.cell.machine.probe is None and r.cell.run.source]
        why = f" An imported figure has no telemetry ({', '.join(unseen)})." if unseen else ""
        yield f"  The cause is unknown: nothing that was measured explains it.{why}"


def _streams(slow: Result, fast: Result, results: list[Result]) -> tuple[Result, Result] | None:
    """The two devices' results in one and the same case of `stream`."""
    ours, theirs = (
        {
            r.cell.case: r
            for r in results
            if r.cell.workload == "stream" and r.value and targets.name(r.cell) == targets.name(side.cell)
        }
        for side in (slow, fast)
    )
    return max(
        ((ours[c], theirs[c]) for c in ours if c in theirs), key=lambda p: p[1].value or 0, default=None
    )
