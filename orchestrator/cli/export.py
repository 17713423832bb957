"""orch export"""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from ..errors import BadInput
from ..redact import Secrets
from .context import Workspace, err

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
    from ..exchange.export import as_text

    workspace: Workspace = ctx.obj
    text = as_text(workspace.store(), form, run, _secrets(workspace))
    sys.stdout.buffer.write(text.encode(errors="replace"))  # UTF-8 even in cron's C locale


def _secrets(workspace: Workspace) -> Secrets:
    """A mistake in the inventory must not lock the results in."""
    try:
        if workspace.inventory_path.exists():
            return workspace.inventory().secrets()
    except BadInput:
        err.print("The inventory cannot be read, so this export was not checked for its secrets.")
    return Secrets.for_sharing()
