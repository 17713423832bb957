"""orch check"""

import gc
from pathlib import Path
from typing import Annotated

import typer

from ..errors import BadInput, Exit
from ..text import clean
from .context import Workspace, err, out, print_json
from .summary import tell

app = typer.Typer()


@app.command()
def check(
    ctx: typer.Context,
    hosts: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only these hosts.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TARGET",
            help=r"Take the present state of HOST[:DEVICE]\[@LABEL]\[/METRIC] as normal. May be repeated.",
        ),
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML, for CI.")] = None,
) -> None:
    """Find sick machines in the stored results. Exits with 1 if there are any."""
    from .. import health
    from ..health import drained
    from ..health.junit import to_junit
    from ..store.history import without_garbage_collection

    workspace: Workspace = ctx.obj
    if not workspace.inventory_path.exists() and not workspace.store_dir.exists():
        raise BadInput(
            f"Neither {workspace.inventory_path} nor {workspace.store_dir} exists. Give --inventory."
        )
    if junit:
        workspace.check_output(junit, "--junit")
    inventory = workspace.inventory() if workspace.inventory_path.exists() else None
    with without_garbage_collection():
        names, checked, found, one_offs = health.checkup(workspace.store(), inventory, hosts, accept or [])
        gc.freeze()  # the process is about to end, and freeing a long history takes a tenth of its time
    for target in accept or []:
        err.print(f"Accepted the present state of {clean(target)}.")
    if any(finding.gist == drained.GIST and finding.host in (accept or []) for finding in found):
        err.print("--accept does not hide that a host may still be drained. The finding says what ends it.")
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(to_junit(names, checked, found))
    groups = health.folded(found)
    if as_json:
        print_json({"findings": [finding.to_json() for finding in found]})
    else:
        for group in groups:
            tell(workspace, str(group), console=out)
    unmeasured = len(names) - len(checked)
    lack = "With no result to judge" if one_offs else "Never measured"
    err.print(
        f"Findings: {len(found) or 'none'}. Hosts checked: {len(checked)}."
        + (f" {lack}: {unmeasured}." if unmeasured else "")
        + (f" Runs of one-off commands, which are not judged: {one_offs}." if one_offs else "")
    )
    if len(groups) < len(found) and not as_json:
        err.print("Findings with one cause share a line. --json lists each.")
    raise typer.Exit(Exit.FAILED if found else Exit.OK)
