"""orch explain"""

from typing import Annotated

import typer

from ..text import clean
from .context import Workspace, out

app = typer.Typer()

Target = Annotated[str, typer.Argument(metavar="TARGET", help="HOST[:DEVICE][@LABEL]")]


@app.command()
def explain(ctx: typer.Context, first: Target, second: Target) -> None:
    """Say why one of two targets is slower, strongest evidence first."""
    from ..analysis.explain import explain

    workspace: Workspace = ctx.obj
    cases, notes = explain(workspace.store(), first, second)
    for title, lines in cases:
        out.print(clean(title), style="bold")
        out.print(clean("".join(f"  {line}\n" for line in lines)))
    for host, text in notes.items():
        out.print(clean(f"Notes on {host}: {text}"))
