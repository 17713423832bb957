"""Show each host's hardware."""

import json
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..agent.protocol.probe import Probe
from ..errors import OrchError, Unreachable
from ..records import Json
from ..text import clean
from .context import Workspace, err, out, print_json

if TYPE_CHECKING:
    from ..inventory import Host

app = typer.Typer()

Hosts = Annotated[
    str | None, typer.Option(metavar="PATTERN", help="Names, globs, ranges, @tag, and ! to leave out.")
]
NOT_RENTED = "it is rented only for the length of a run, so there is nothing to look at now"


@app.command()
def probe(
    ctx: typer.Context,
    hosts: Hosts = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all that is known, as JSON.")] = False,
) -> None:
    """Show each host's hardware. Nothing is measured, stored or rented."""
    answers = probe_hosts(ctx.obj, hosts, compute_nodes=True)
    if as_json:
        print_json({"hosts": [_entry(host.name, answer) for host, answer in answers]})
    else:
        for host, answer in answers:
            _show(host, answer)
    if any(isinstance(answer, OrchError) for _, answer in answers):
        raise typer.Exit(Unreachable.exit_code)


def probe_hosts(
    workspace: Workspace, pattern: str | None, compute_nodes: bool = False
) -> "list[tuple[Host, Json | OrchError]]":
    """Each host's probe, or why there is none. A group stands for its members."""
    from ..remote import probing
    from ..remote.pool import visit
    from ..run import cluster

    inventory = workspace.inventory()
    hosts = inventory.select_hosts(pattern)
    if not hosts:
        err.print("The inventory has no host to look at: `rent:` hosts exist only during a run.")
    standing = [host for host in hosts if not host.rented_per_run]
    look: Callable[..., Json] = (
        cluster.probe_to_show if compute_nodes else lambda link, _: probing.probe(link, fresh=True)
    )
    if any(host.rent for host in standing):
        from ..rentals.renting import locate

        answers = visit(standing, workspace.ssh_config, look, partial(locate, workspace.store_dir))
    else:
        answers = visit(standing, workspace.ssh_config, look)
    return [(host, answers.get(host.name, Unreachable(NOT_RENTED))) for host in hosts]


def print_line(*columns: str, style: str | None = None) -> None:
    """One line, whatever a host put into the text."""
    out.print("".join(columns[:-1]) + " ".join(clean(columns[-1]).split())[:2000], style=style)


def _entry(name: str, answer: Json | OrchError) -> Json:
    outcome = {"name": name, "status": "ok", "reason": None}
    if isinstance(answer, OrchError):
        outcome.update(status="unreachable", reason=str(answer))
        return {**outcome, "runtimes": [], "cpu": None, "memory": None, "gpus": []}
    return {
        **outcome,
        **_finite(answer),
        **outcome,
    }  # first for the order, last so that no host renames itself


def _finite(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def _show(host: "Host", answer: Json | OrchError) -> None:
    from ..health import doctor

    which = " (its login node; a compute node is shown once a run has seen one)" if host.slurm else ""
    if not isinstance(answer, OrchError) and answer.get("slurm_node") == "compute":
        which = f" (compute node {answer.get('hostname')}, as the last job saw it)"
    print_line(host.name + which, style="bold")
    if isinstance(answer, OrchError):
        print_line("  unreachable: ", str(answer), style="red")
        return
    system = (answer["system"].get(key) for key in ("os", "kernel", "arch", "virtualization"))
    lines = [
        ("system", ", ".join(str(part) for part in system if part)),
        *doctor.describe_hardware(Probe.parse(answer)),
        ("runtimes", ", ".join(answer["runtimes"]) or "none"),
        *(("warning", warning["message"]) for warning in answer["warnings"]),
    ]
    for topic, text in lines:
        print_line(f"  {topic:<10}", text, style="yellow" if topic == "warning" else None)
