"""orch compare"""

from collections import defaultdict
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size

from ..analysis import targets
from ..analysis.compare import TIE_MARGIN, Row, with_baseline
from ..text import clean, number, ratio
from .context import Workspace, out, print_json

app = typer.Typer()


@app.command()
def compare(
    ctx: typer.Context,
    baseline: Annotated[str, typer.Option(metavar="TARGET", help="HOST, HOST:DEVICE or HOST@LABEL.")],
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Show how much faster or slower than a baseline everything is, by the latest results."""
    workspace: Workspace = ctx.obj
    rows = with_baseline(workspace.store(), baseline)
    if as_json:
        print_json({"baseline": baseline, "tie_margin": TIE_MARGIN, "rows": [row.to_json() for row in rows]})
        return
    by_case = defaultdict(list)
    for row in rows:
        if row.baseline:
            by_case[row.result.cell.case].append(row)
    for group in by_case.values():
        _print_case(group)
    if others := sorted({row.result.cell.workload for row in rows if not row.baseline}):
        out.print(clean(f"not-comparable, as the baseline has not run them: {', '.join(others)}"))
    out.print(f"Above 1 is better than the baseline. Intervals are 95 %; a tie is within {TIE_MARGIN:.0%}.")


def _print_case(group: list[Row]) -> None:
    out.print(clean(targets.case_name(group[0].result.cell)), style="bold")
    rows = [_words(row) for row in sorted(group, key=lambda row: -(row.comparison.speedup or 0))]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        # Not a rich table, which would cut names and figures short in a narrow terminal.
        padded = (set_cell_size(word, width) for word, width in zip(row, widths, strict=True) if width)
        out.print("  " + "  ".join(padded).rstrip())
    out.print()


def _words(row: Row) -> list[str]:
    result, comparison, caveats = row.result, row.comparison, row.caveats
    speedup, low, high = comparison.speedup, comparison.ci_low, comparison.ci_high
    is_baseline = result is row.baseline
    verdict = ": ".join(filter(None, [comparison.verdict, comparison.reason]))
    words = [
        targets.name(result.cell),
        result.cell.status if result.value is None else f"{number(result.value)} {result.cell.unit}",
        "" if speedup is None else f"{ratio(speedup)}x",
        "" if low is None or high is None or is_baseline else f"({ratio(low)} to {ratio(high)})",
        ("baseline" if is_baseline else verdict) + (f" [{', '.join(caveats)}]" if caveats else ""),
    ]
    return [" ".join(clean(word).split()) for word in words]
