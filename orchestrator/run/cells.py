"""A host's tasks as cells for the store, and as the job for its agent."""

import dataclasses
import hashlib
from collections.abc import Iterator

from ..agent.protocol.probe import Probe
from ..inventory import Host
from ..plan import Plan, Task
from ..plan.command import compile_command
from ..plan.devices import place
from ..plan.nodes import most_nodes
from ..records import Cell, Json, Machine, RentedBox, Run, Status

DEFAULT_WAIT = 1800.0
FIXED_TRIALS = 3  # under --quick, and on a group


@dataclasses.dataclass
class Planned:
    """A cell, and what it came from."""

    cell: Cell
    task: Task
    cards: tuple[int, ...]
    leads: "Planned | None" = None  # for a follower's copy, the first host's own


def machine_of(name: str, host: Host, probe: Probe | None = None, rental: RentedBox | None = None) -> Machine:
    address = None if host.local else host.address
    return Machine(
        name, probe, address, host.user, host.tags, host.notes, host.usd, host.usd_per_hour, rental
    )


def as_group(machine: Machine, members: list[Host]) -> Machine:
    """No price: it would depend on how many of the members each cell uses."""
    return dataclasses.replace(
        machine, usd=None, usd_per_hour=None, tags=[], notes=", ".join(m.name for m in members)
    )


def folder_name(run: Run, host: str) -> str:
    """Hosts may share a home folder, or be one machine."""
    return f"{run.uid}-{hashlib.sha256(host.encode()).hexdigest()[:8]}"


def files_key(workload: str) -> str:
    """A command's text would make a poor name for a folder."""
    return hashlib.sha256(workload.encode()).hexdigest()[:12]


def stand_ins(plan: Plan, run: Run) -> Iterator[Cell]:
    """The cells of hosts that have not been seen yet."""
    for target in plan.targets:
        machine = machine_of(target, plan.members_of(target)[0])
        for task in plan.tasks_of(target):
            yield _cell(plan, run, machine, task, None)


def expand(plan: Plan, run: Run, machine: Machine) -> list[Planned]:
    """The cells of a probed host. Those that do not apply are skipped already."""
    probe = machine.probe
    assert probe
    planned = []
    for task in plan.tasks_of(machine.name):
        workload = plan.workloads[task.workload]
        for placement in place(workload, task.params, task.device, probe):
            cell = _cell(plan, run, machine, task, placement.device)
            if reason := placement.skipped or _cannot_span(plan, task, machine.name):
                cell.status, cell.reason = Status.SKIPPED, reason
            elif placement.failed:
                cell.status, cell.reason = Status.FAILED, placement.failed
            planned.append(Planned(cell, task, placement.cards))
    return planned


def nodes_needed(plan: Plan, task: Task) -> int:
    return plan.workloads[task.workload].nodes_for(task.params)


def job_for(plan: Plan, run: Run, host: Host, probe: Probe, planned: list[Planned], rank: int = 0) -> Json:
    """Call once the cells have their ids."""
    request = plan.request
    turns: dict[int, list[Json]] = {}
    for item in planned:
        if (item.leads or item).cell.status is Status.PENDING:
            together = item.task if item.task.device == "together" else item
            turns.setdefault(id(together), []).append(_order(plan, item))
    nodes = max((order["nodes"] for turn in turns.values() for order in turn), default=1)
    fixed = request.quick or (nodes > 1 and not host.slurm)
    return {
        "run": run.uid,
        "name": host.name,
        "address": None if host.local or host.slurm else host.address,
        "probe": probe,
        "turns": list(turns.values()),
        "trials": request.trials or (FIXED_TRIALS if fixed else None),
        "wait": patience(plan, host),
        "hpl": host.hpl,
        "slurm": host.slurm and host.slurm.model_dump(),
        "nodes": nodes,
        "rank": rank,
        **request.model_dump(include={"quick", "max_time", "cool_down"}),
        # A box that is paid for is measured; its neighbours cost it a warning.
        "skip_busy": request.skip_busy and not plan.hosts[host.name].rented_per_run,
    }


def patience(plan: Plan, host: Host) -> float | None:
    """How long to wait for a busy machine. A cluster's queue has no limit, unless nobody is watching."""
    if plan.request.wait is not None:
        return plan.request.wait
    if host.slurm:
        return DEFAULT_WAIT if plan.request.skip_busy else None
    return 0 if plan.request.skip_busy else DEFAULT_WAIT


def _order(plan: Plan, item: Planned) -> Json:
    workload, params = plan.workloads[item.task.workload], item.task.params
    argv, variables = compile_command(workload.command, params)
    return {
        "id": (item.leads or item).cell.id,
        "workload": workload.name,
        "params": params,
        "argv": argv,
        "variables": variables,
        "setup": workload.setup and compile_command(workload.setup, {})[0],
        "files": None if workload.builtin else files_key(workload.name),
        "mounts": workload.mounts,
        "gpus": item.cards,
        "hide_gpus": not item.cards and workload.device == "any",
        "nodes": nodes_needed(plan, item.task),
        "metric": workload.metric.model_dump(),
        "timeout": plan.request.timeout or workload.timeout_for(params),
        "environment": item.cell.environment,
    }


def _cannot_span(plan: Plan, task: Task, target: str) -> str | None:
    needed, members = nodes_needed(plan, task), plan.members_of(target)
    if len(members) > 1 and not plan.workloads[task.workload].spans_hosts(task.params, slurm=False):
        return f"{task.workload} does not run across a group. Run it on the members themselves"
    if needed > 1 and task.device == "together":
        return "--device together does not combine with several nodes"
    if needed > (there := most_nodes(members) or needed):
        return f"nodes={needed} needs a group or a Slurm allocation of that many, and {target} has {there}"
    return None


def _cell(plan: Plan, run: Run, machine: Machine, task: Task, device: str | None) -> Cell:
    metric = plan.workloads[task.workload].metric
    return Cell(
        run=run,
        machine=machine,
        device=device,
        workload=task.workload,
        version=plan.versions[task.workload],
        params=task.params,
        metric=metric.name,
        unit=metric.unit,
        higher_is_better=metric.higher_is_better,
        status=Status.PENDING,
        reproduce=plan.reproduce(machine.name, task, device),
    )
