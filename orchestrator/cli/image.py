"""orch image"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from ..agent import runtimes
from ..errors import OrchError
from ..text import clean
from .context import Workspace, err, out

if TYPE_CHECKING:
    from ..environments.prefetch import Line, Prefetch

app = typer.Typer(help="Prepare the hosts' images and virtualenvs ahead of a run.", no_args_is_help=True)

Hosts = Annotated[str | None, typer.Option(metavar="PATTERN", help="Only these hosts.")]
Workloads = Annotated[
    str | None, typer.Option(metavar="A,B", help="For these workloads; by default the built-in ones.")
]
Runtime = Annotated[str | None, typer.Option(metavar="R", help=", ".join(runtimes.CHOICES) + ".")]


@app.command("list")
def list_(
    ctx: typer.Context, hosts: Hosts = None, workloads: Workloads = None, runtime: Runtime = None
) -> None:
    """Show what each host needs, whether it is there, and how it would get there."""
    _on_hosts(ctx.obj, hosts, workloads, runtime, lambda host: host.describe())


@app.command()
def build(
    ctx: typer.Context,
    hosts: Hosts = None,
    workloads: Workloads = None,
    push: Annotated[bool, typer.Option("--push", help="Also push each to its host's `registry:`.")] = False,
) -> None:
    """Build the images that the hosts need, on the controller."""
    _on_hosts(ctx.obj, hosts, workloads, None, lambda host: host.build(push))


@app.command()
def ship(
    ctx: typer.Context, hosts: Hosts = None, workloads: Workloads = None, runtime: Runtime = None
) -> None:
    """Get each host's environments ready there, as a run would."""
    _on_hosts(ctx.obj, hosts, workloads, runtime, lambda host: host.ship())


def _on_hosts(
    workspace: Workspace,
    hosts: str | None,
    workloads: str | None,
    runtime: str | None,
    action: "Callable[[Prefetch], Iterator[Line]]",
) -> None:
    from ..environments.prefetch import on_hosts

    lines = on_hosts(
        action,
        workspace.inventory(),
        hosts,
        workloads,
        runtime,
        ssh_config=workspace.ssh_config,
        cache_dir=workspace.store_dir / "cache",
        progress=lambda name, text: err.print(clean(f"{name}  {text}")),
    )
    raise typer.Exit(min(print_by_host(lines, out), default=0))


def print_by_host(lines: "Mapping[str, Sequence[Line]]", console: Console) -> list[int]:
    """Prints each line after its host's name, errors on stderr. Returns the errors' exit codes."""
    codes = []
    for name, line in ((host, line) for host in lines for line in lines[host]):
        if isinstance(line, OrchError):
            err.print(clean(f"{name}  {line}"), style="red")
            codes.append(line.exit_code)
        else:
            console.print(clean(f"{name}  {line}"))
    return codes
