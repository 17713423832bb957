"""orch compare"""

from collections import defaultdict
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size

from ..analysis import targets
from ..analysis.attempts import latest
from ..analysis.compare import TIE_MARGIN, Comparison, against
from ..analysis.results import Result
from ..records import Json
from ..text import clean, number, ratio
from .context import Workspace, out, print_json

app = typer.Typer()

Line = tuple[Result, Result | None, Comparison]


@app.command()
def compare(
    ctx: typer.Context,
    baseline: Annotated[str, typer.Option(metavar="TARGET", help="HOST, HOST:DEVICE or HOST@LABEL.")],
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Show how much faster or slower than a baseline everything is, by the latest results."""
    workspace: Workspace = ctx.obj
    store = workspace.store()
    results = [Result(cell) for cell in latest(store.cells())]
    baselines = targets.resolve(baseline, results)
    store.load_traces(result.cell for result in results)
    lines = list(against(results, baselines))
    if as_json:
        print_json({"baseline": baseline, "tie_margin": TIE_MARGIN, "rows": [_row(*line) for line in lines]})
        return
    by_case = defaultdict(list)
    for line in lines:
        if line[1] is not None:
            by_case[line[0].cell.case].append(line)
    for group in by_case.values():
        _print_case(group)
    if others := sorted({result.cell.workload for result, base, _ in lines if base is None}):
        out.print(clean(f"not-comparable, as the baseline has not run them: {', '.join(others)}"))
    out.print(f"Above 1 is better than the baseline. Intervals are 95 %; a tie is within {TIE_MARGIN:.0%}.")


def _row(result: Result, baseline: Result | None, comparison: Comparison) -> Json:
    cell = result.cell
    return {
        "host": cell.host,
        "device": cell.device,
        "label": cell.label,
        "workload": cell.workload,
        "version": cell.version,
        "params": cell.params,
        "quick": cell.run.quick,
        "run": cell.run.name,
        "status": cell.status,
        "value": result.value,
        "unit": cell.unit,
        "is_baseline": result is baseline,
        "speedup": comparison.speedup,
        "ci_low": comparison.ci_low,
        "ci_high": comparison.ci_high,
        "verdict": comparison.verdict,
        "reason": comparison.reason,
        "caveats": _caveats(result),
    }


def _caveats(result: Result) -> list[str]:
    found = ["imported"] if result.cell.run.source else []
    if result.throttle.fault:
        found.append("throttled")
    return list(dict.fromkeys(found + [warning.kind for warning in result.warnings]))


def _print_case(lines: list[Line]) -> None:
    out.print(clean(targets.case_name(lines[0][0].cell)), style="bold")
    rows = [_words(*line) for line in sorted(lines, key=lambda line: -(line[2].speedup or 0))]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        # Not a rich table, which would cut names and figures short in a narrow terminal.
        padded = (set_cell_size(word, width) for word, width in zip(row, widths, strict=True) if width)
        out.print("  " + "  ".join(padded).rstrip())
    out.print()


def _words(result: Result, baseline: Result | None, comparison: Comparison) -> list[str]:
    speedup, low, high = comparison.speedup, comparison.ci_low, comparison.ci_high
    is_baseline = result is baseline
    verdict = ": ".join(filter(None, [comparison.verdict, comparison.reason]))
    caveats = _caveats(result)
    words = [
        targets.name(result.cell),
        result.cell.status if result.value is None else f"{number(result.value)} {result.cell.unit}",
        "" if speedup is None else f"{ratio(speedup)}x",
        "" if low is None or high is None or is_baseline else f"({ratio(low)} to {ratio(high)})",
        ("baseline" if is_baseline else verdict) + (f" [{', '.join(caveats)}]" if caveats else ""),
    ]
    return [" ".join(clean(word).split()) for word in words]
