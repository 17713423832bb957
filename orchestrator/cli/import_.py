"""orch import"""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..analysis import table_runs
from ..exchange.importer import import_file
from ..exchange.scores import Options
from ..records import Cell
from ..text import clean, count, listing
from .context import Workspace, err, out

app = typer.Typer()
Better = Literal["higher", "lower"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy"]


@app.command("import")
def import_(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(help="CSV, Markdown, .xlsx, HPL output or a JSON export.")],
    unit: Annotated[str | None, typer.Option(help="For cells and headings that name none.")] = None,
    better: Annotated[Better | None, typer.Option(help="Where the unit does not tell.")] = None,
    workload: Annotated[str | None, typer.Option(metavar="NAME", help="What to call the scores.")] = None,
    value: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Take this column only; the others become notes.")
    ] = None,
    rank_with: Annotated[
        str | None,
        typer.Option(metavar="WORKLOAD", help="Rank the scores with this built-in workload, on your word."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The machine, for HPL output or a table of one machine."),
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="One of several tables or sheets; or its title.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column that tells each row's test. Repeatable."),
    ] = None,
    transpose: Annotated[bool, typer.Option("--transpose", help="Each machine has a column.")] = False,
    date_order: Annotated[DateOrder | None, typer.Option(help="Settles 01/02/2026.")] = None,
    decimal: Annotated[DecimalMark | None, typer.Option(help="Settles 1.234 against 1,234.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as cp1250, if the guess is wrong.")] = None,
) -> None:
    """Add a table, HPL output or another store's export to the results."""
    workspace: Workspace = ctx.obj
    options = Options(
        unit=unit and clean(unit),
        higher_is_better=None if better is None else better == "higher",
        workload=workload and clean(workload),
        value=value,
        rank_with=rank_with,
        host=host,
        decimal={None: None, "point": ".", "comma": ","}[decimal],
        encoding=encoding,
        table=table,
        by=tuple(by or ()),
        transpose=transpose,
        date_order=date_order,
    )
    imported = import_file(workspace.store(), file, options)
    for remark in imported.remarks:
        err.print(clean(remark))
    if imported.added or not imported.repriced:
        out.print(clean(_summary(imported.added, file.name)))
    if imported.repriced:
        out.print(clean(f"Updated {count(len(imported.repriced), 'price')} from {file.name}:"))
        for change in imported.repriced:
            out.print(clean(f"  {change}"))


def _summary(cells: list[Cell], source: str) -> str:
    if not cells:
        return f"Nothing in {source} is new."
    by_workload = defaultdict(list)
    for cell in cells:
        by_workload[cell.workload, cell.unit, cell.higher_is_better].append(cell)
    machines, days = count(len({cell.host for cell in cells}), "machine"), _days(cells)
    lines = [f"Imported {machines} from {source}{days}:"]
    for (workload, unit, higher), group in by_workload.items():
        good = sum(bool(cell.values) for cell in group)
        missing = f"; {len(group) - good} without a result" if good < len(group) else ""
        if reasons := [c.reason for c in group if c.reason and table_runs.is_table(c.run)]:
            missing += f" ({listing(reasons)})"
        direction = "higher" if higher else "lower"
        lines.append(f"  {workload}: {count(good, 'result')} in {unit}, {direction} is better{missing}")
    return "\n".join(lines)


def _days(cells: list[Cell]) -> str:
    every = sorted(table_runs.day_of(cell.run) for cell in cells if table_runs.stamp_of(cell.run))
    days = dict.fromkeys(every[:1] + every[-1:])
    return f", dated {' to '.join(days)}" if days else ""
