"""orch export"""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from ..exchange import flat_export, json_export, prometheus
from .context import Workspace, print_json

app = typer.Typer()


class Format(StrEnum):
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    PROMETHEUS = "prometheus"


@app.command()
def export(
    ctx: typer.Context,
    form: Annotated[Format, typer.Option("--format", help="What to write.")] = Format.JSON,
    run: Annotated[str | None, typer.Option(metavar="ID|last", help="One run, instead of all.")] = None,
) -> None:
    """Write results to stdout, for other programs or for `orch import`."""
    workspace: Workspace = ctx.obj
    store = workspace.store()
    cells = store.cells(run=store.find_run(run) if run else None)
    if form is Format.JSON:
        print_json(json_export.document(json_export.judged(store, cells)))
        return
    if form is Format.PROMETHEUS:
        text = prometheus.as_text(json_export.judged(store, prometheus.current(cells)))
    else:
        write = flat_export.as_csv if form is Format.CSV else flat_export.as_markdown
        text = write(json_export.judged(store, cells))
    sys.stdout.buffer.write(text.encode(errors="replace"))  # UTF-8 even in cron's C locale
