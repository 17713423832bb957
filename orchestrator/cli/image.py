"""orch image"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import BadInput, HostError, OrchError
from ..text import clean
from .context import Workspace, err, out

if TYPE_CHECKING:
    from ..environments import Provisioner
    from ..inventory import Host, Workload
    from ..remote.client import Agent

    Lines = list[str | HostError]

app = typer.Typer(help="Prepare the hosts' images and virtualenvs ahead of a run.", no_args_is_help=True)

Hosts = Annotated[str | None, typer.Option(metavar="PATTERN", help="Only these hosts.")]
Workloads = Annotated[
    str | None, typer.Option(metavar="A,B", help="For these workloads; by default the built-in ones.")
]
Runtime = Annotated[str | None, typer.Option(metavar="R", help="auto, docker, podman, apptainer or native.")]


@app.command("list")
def list_(
    ctx: typer.Context, hosts: Hosts = None, workloads: Workloads = None, runtime: Runtime = None
) -> None:
    """Show what each host needs, whether it is there, and how it would get there."""
    from ..environments import prefetch

    def look(provisioner: "Provisioner", agent: "Agent", host: "Host", chosen: "list[Workload]") -> "Lines":
        needed = prefetch.needs(provisioner, agent, host, chosen, runtime)
        return [need if isinstance(need, HostError) else need.summary for need in needed]

    _on_hosts(ctx.obj, hosts, workloads, runtime, look)


@app.command()
def build(
    ctx: typer.Context,
    hosts: Hosts = None,
    workloads: Workloads = None,
    push: Annotated[bool, typer.Option("--push", help="Also push each to its host's `registry:`.")] = False,
) -> None:
    """Build the images that the hosts need, on the controller."""
    from ..environments import contexts, prefetch

    def make(provisioner: "Provisioner", agent: "Agent", host: "Host", chosen: "list[Workload]") -> "Lines":
        lines: Lines = []
        if push and not host.registry:
            raise HostError("it has no `registry:` to push to. Add one, or leave out --push")
        for arch, environment in prefetch.images_to_build(agent, host, chosen):
            if provisioner.engine.arch() != arch:
                raise HostError(
                    f"the controller has no Docker for {arch}. `orch image ship` builds on the host"
                )
            provisioner.images.on_controller(host, environment, _progress(host))
            lines.append(f"{environment.image} is on the controller")
            if push:
                remote = contexts.in_registry(str(host.registry), str(environment.image))
                provisioner.images.push(str(environment.image), remote)
                lines.append(f"pushed {remote}")
        return lines or ["needs no image to be built"]

    _on_hosts(ctx.obj, hosts, workloads, None, make)


@app.command()
def ship(
    ctx: typer.Context, hosts: Hosts = None, workloads: Workloads = None, runtime: Runtime = None
) -> None:
    """Get each host's environments ready there, as a run would."""
    from ..environments import prefetch
    from ..text import size_text

    def send(provisioner: "Provisioner", agent: "Agent", host: "Host", chosen: "list[Workload]") -> "Lines":
        lines: Lines = []
        for need in prefetch.needs(provisioner, agent, host, chosen, runtime):
            try:
                if isinstance(need, HostError):
                    raise need
                ready = provisioner.deliver(agent, host, need, _progress(host))
            except HostError as error:
                lines.append(error)
                continue
            what = ready["image"] or ready["python"] or "the host as it is"
            lines.append(f"{ready['runtime']}, {what}: ready, {size_text(ready.get('bytes_sent', 0))} sent")
        return lines

    _on_hosts(ctx.obj, hosts, workloads, runtime, send)


def _progress(host: "Host") -> Callable[[str], None]:
    return lambda text: err.print(clean(f"{host.name}  {text}"))


def _on_hosts(
    workspace: Workspace,
    hosts: str | None,
    workloads: str | None,
    runtime: str | None,
    work: Callable[..., Any],
) -> None:
    from ..environments import Provisioner, prefetch
    from ..environments.provisioner import RUNTIMES
    from ..remote.pool import visit

    if runtime not in (None, "auto", *RUNTIMES):
        raise BadInput(f"There is no runtime {runtime!r}. Choose from auto, {', '.join(RUNTIMES)}.")
    selected = prefetch.standing_hosts(workspace.inventory(), hosts)
    chosen = prefetch.named_workloads(workspace.inventory(), workloads)
    with Provisioner(workspace.store_dir / "cache") as provisioner:
        answers = visit(
            selected, workspace.ssh_config, lambda agent, host: work(provisioner, agent, host, chosen)
        )
    codes = []
    for name, lines in answers.items():
        for line in [lines] if isinstance(lines, OrchError) else lines:
            failed = isinstance(line, OrchError)
            (err if failed else out).print(clean(f"{name}  {line}"), style="red" if failed else None)
            codes += [line.exit_code] if failed else []
    raise typer.Exit(min(codes, default=0))
