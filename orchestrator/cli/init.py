"""`orch init`: write a first inventory."""

import typer

from .. import paths
from ..errors import BadInput
from .context import Workspace, err

app = typer.Typer()


@app.command()
def init(ctx: typer.Context) -> None:
    """Write an inventory that works as it is, for this machine. Never overwrites one."""
    workspace: Workspace = ctx.obj
    path = workspace.inventory_path
    template = (paths.TEMPLATES / "inventory.yaml").read_bytes()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(template)
    except OSError as error:
        cause = "it already exists and was left as it is" if path.exists() else error.strerror
        raise BadInput(f"Cannot write {path}: {cause}. Name another file with --inventory.") from None
    err.print(f"Wrote {path}. Next: `orch run --quick`, then `orch report`.")
