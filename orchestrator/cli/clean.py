"""orch clean"""

import sys
from typing import Annotated

import typer

from ..errors import BadInput, OrchError
from ..text import clean as printable
from .context import Workspace, err, out

app = typer.Typer()


@app.command()
def clean(
    ctx: typer.Context,
    hosts: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only these hosts.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show.")] = False,
) -> None:
    """Show, then remove, what orch put on the hosts. Runs that are going on or not collected stay."""
    from ..environments.prefetch import standing_hosts
    from ..remote.pool import visit
    from ..text import size_text

    workspace: Workspace = ctx.obj
    selected = standing_hosts(workspace.inventory(), hosts)
    surveys = visit(selected, workspace.ssh_config, lambda agent, host: agent.list_removable())
    codes, shown = [], {}
    for name, survey in surveys.items():
        if isinstance(survey, OrchError):
            err.print(printable(f"{name}  {survey}"), style="red")
            codes.append(survey.exit_code)
            continue
        for item in survey["remove"]:
            kind = " ".join(filter(None, [item.get("runtime"), item["kind"]]))
            size = f" ({size_text(item['bytes'])})" if item["bytes"] is not None else ""
            out.print(f"{name}  {kind} {item['name']}{size}")
        for sentence in survey["kept"]:
            out.print(f"{name}  kept: {sentence}")
        if survey["remove"]:
            shown[name] = [item["name"] for item in survey["remove"]]

    if shown and not dry_run:
        if not yes and not sys.stdin.isatty():
            err.print("Nothing was removed, since there is no terminal to ask on. Add --yes.")
            raise typer.Exit(BadInput.exit_code)
        if yes or typer.confirm("Remove these?", err=True):
            selected = [host for host in selected if host.name in shown]
            codes += _report(
                visit(
                    selected,
                    workspace.ssh_config,
                    lambda agent, host: agent.remove(names=shown[host.name]),
                )
            )
    raise typer.Exit(min(codes, default=0))


def _report(outcomes: dict) -> list[int]:
    codes = []
    for name, outcome in outcomes.items():
        failed = isinstance(outcome, OrchError)
        if not failed:
            err.print(f"{name}  removed: {len(outcome['removed'])}")
        for problem in [outcome] if failed else outcome["problems"]:
            err.print(printable(f"{name}  {problem}"), style="red")
            codes.append(outcome.exit_code if failed else 1)
    return codes
