"""What `orch run --dry-run` shows: the cells, the environments, and the time that history suggests."""

from dataclasses import dataclass, field
from pathlib import Path

from ..environments import Provisioner
from ..errors import OrchError, Unreachable
from ..inventory import Host
from ..plan import Plan
from ..records import Cell, Run, Status
from ..remote import probing
from ..remote.client import Agent
from ..remote.pool import visit
from ..store import Store
from . import cells, cluster, prepare


@dataclass
class Preview:
    cells: list[Cell]
    environments: list[str] = field(default_factory=list)
    seconds: list[float | None] = field(default_factory=list)  # per cell; None without history


def preview(plan: Plan, store: Store, ssh_config: Path | None) -> dict[str, Preview]:
    """Probes the hosts, but measures, ships and rents nothing."""
    plan = cluster.with_each_node(plan, ssh_config)
    run = Run(0, "", 0, quick=plan.request.quick)
    previews = {target: Preview([]) for target in plan.targets}
    for cell in cells.placeholders(plan, run):
        previews[cell.host].cells.append(cell)

    def look(agent: Agent, host: Host) -> Preview:
        if host.name not in plan.entries:  # a node's partitions were checked when it was listed
            cluster.check_settings(agent, host)
        probe = cluster.known_probe(agent, host) if host.slurm else probing.probe(agent)
        if not probe:
            return Preview(previews[host.name].cells, ["the first run will send a short job to see a node"])
        planned = cells.expand(plan, run, cells.machine_of(host.name, host, probe))
        chosen = prepare.choose_environments(provisioner, agent, host, probe, plan, planned)
        return Preview([item.cell for item in planned], [environment.summary for environment in chosen])

    # A group is previewed on its first member.
    firsts = [plan.members_of(target)[0].model_copy(update={"name": target}) for target in plan.targets]
    usable = [host for host in firsts if not host.rent and host.name not in plan.unavailable]
    unavailable = {name: Unreachable(reason) for name, reason in plan.unavailable.items()}
    with Provisioner(store.folder / "cache") as provisioner:
        for target, seen in (visit(usable, ssh_config, look) | unavailable).items():
            if isinstance(seen, OrchError):
                for cell in previews[target].cells:
                    cell.status = Status.UNREACHABLE if isinstance(seen, Unreachable) else Status.FAILED
                    cell.reason = str(seen)
            else:
                previews[target] = seen

    for target, shown in previews.items():
        past = {(c.device, c.case): c for c in store.cells(hosts=[target]) if c.status is Status.OK}
        shown.seconds = [_expected(past.get((c.device, c.case)), plan) for c in shown.cells]
    return previews


def _expected(past: Cell | None, plan: Plan) -> float | None:
    times = [trial.seconds for trial in past.trials if trial.seconds] if past else []
    if not times:
        return None
    return (sum(times) / len(times) + (plan.request.cool_down or 0)) * (plan.request.trials or len(times))
