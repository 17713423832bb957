"""Say what each host has ready, and how to fix what it has not."""

import typer

from ..agent.protocol.probe import Probe
from ..errors import OrchError, Unreachable
from .context import out
from .probe import Hosts, print_line, probe_hosts

app = typer.Typer()

_STYLES = {"ok": None, "note": "yellow", "problem": "red"}


@app.command()
def doctor(ctx: typer.Context, hosts: Hosts = None) -> None:
    """Say what each host has ready, and how to fix what it has not. Nothing is changed or rented."""
    from ..health.doctor import Check, examine

    broken = unreachable = False
    for host, answer in probe_hosts(ctx.obj, hosts):
        if host.rented_per_run:
            checks = [
                Check("note", "rent", "Rented only during a run. `orch rentals offers` shows its market.")
            ]
        elif isinstance(answer, OrchError):
            checks, unreachable = [Check("problem", "login", str(answer))], True
        else:
            checks = examine(host, Probe.parse(answer))
            broken = broken or any(check.state == "problem" for check in checks)
        ready = all(check.state != "problem" for check in checks)
        out.print(
            f"{host.name}: {'not checked' if host.rented_per_run else 'ready' if ready else 'not ready'}",
            style="bold",
        )
        for state, topic, message in checks:
            print_line(f"  {state:<9}", f"{topic}: {message}", style=_STYLES[state])
    if broken or unreachable:
        raise typer.Exit(OrchError.exit_code if broken else Unreachable.exit_code)
