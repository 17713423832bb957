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
    from .. import health
    from ..exchange.export import as_text

    workspace: Workspace = ctx.obj
    # Findings are about the fleet today, which an export of one run is not.
    has_findings = form is Format.PROMETHEUS and not run
    try:
        inventory = workspace.inventory() if workspace.inventory_path.exists() else None
        secrets = inventory.secrets() if inventory else Secrets.for_sharing()
    except BadInput:  # a mistake in the inventory must not lock the results in
        lacking = ", and has no findings" if has_findings else ""
        err.print(f"The inventory cannot be read, so this export was not checked for its secrets{lacking}.")
        inventory, secrets, has_findings = None, Secrets.for_sharing(), False
    checkup = health.checkup(workspace.store(), inventory, None, []) if has_findings else None
    text = as_text(workspace.store(), form, run, secrets, checkup)
    sys.stdout.buffer.write(text.encode(errors="replace"))  # UTF-8 even in cron's C locale
