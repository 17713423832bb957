"""orch export"""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from ..errors import BadInput
from ..exchange import flat_export, json_export, prometheus
from ..redact import Secrets
from .context import Workspace, err, print_json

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
    secrets = _secrets(workspace)
    if form is Format.JSON:
        print_json(json_export.document(json_export.judged(store, cells), secrets))
        return
    if form is Format.PROMETHEUS:
        text = prometheus.as_text(json_export.judged(store, prometheus.current(cells)), secrets)
    else:
        write = flat_export.as_csv if form is Format.CSV else flat_export.as_markdown
        text = write(json_export.judged(store, cells), secrets)
    sys.stdout.buffer.write(text.encode(errors="replace"))  # UTF-8 even in cron's C locale


def _secrets(workspace: Workspace) -> Secrets:
    """A mistake in the inventory must not lock the results in."""
    try:
        if workspace.inventory_path.exists():
            return workspace.inventory().secrets()
    except BadInput:
        err.print("The inventory cannot be read, so this export was not checked for its secrets.")
    return Secrets.for_sharing()
