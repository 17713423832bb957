"""Gets one host ready for its job: what it is, the environments that it needs, and the files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..agent.protocol.probe import Probe
from ..environments import Environment, Provisioner
from ..errors import HostError
from ..inventory import Host
from ..plan import Plan
from ..plan.runtime import runtime_and_packages
from ..records import Status
from ..remote.client import Agent
from .cells import Planned, files_key


def snapshots_of(store_folder: Path) -> Path:
    return store_folder / "files"


def choose_environments(
    provisioner: Provisioner, agent: Agent, host: Host, probe: Probe, plan: Plan, planned: list[Planned]
) -> dict[Environment, list[Planned]]:
    """Changes nothing on the host. A cell for which nothing fits fails, and the others go on."""
    chosen: dict[Environment, list[Planned]] = {}
    known: dict[object, Environment | HostError] = {}
    for item in planned:
        if item.cell.status is not Status.PENDING:
            continue
        workload = plan.workloads[item.task.workload]
        runtime, packages = runtime_and_packages(
            workload, item.task.params, plan.request.runtime, host, probe
        )
        key = (workload.name, item.cards, runtime, packages)
        if key not in known:
            gpus = [probe["gpus"][index] for index in item.cards]
            try:
                known[key] = provisioner.describe(agent, host, probe, workload, gpus, runtime, packages)
            except HostError as error:
                known[key] = error
        if isinstance(environment := known[key], HostError):
            _fail([item], environment)
        else:
            item.cell.runtime = environment.runtime
            chosen.setdefault(environment, []).append(item)
    return chosen


def deliver_environments(
    provisioner: Provisioner,
    agent: Agent,
    host: Host,
    chosen: dict[Environment, list[Planned]],
    say: Callable[[str], None],
) -> None:
    for environment, items in chosen.items():
        try:
            delivered = provisioner.deliver(agent, host, environment, say)
        except HostError as error:
            _fail(items, error)
        else:
            for item in items:
                item.cell.environment, item.cell.runtime = delivered, delivered.runtime


def send_files(agent: Agent, folder: str, plan: Plan, planned: list[Planned], snapshots: Path) -> None:
    agent.stage(name=folder)
    for name in {item.task.workload for item in planned if item.cell.status is Status.PENDING}:
        if plan.workloads[name].files:
            with (snapshots / plan.versions[name]).open("rb") as file:
                chunks = iter(partial(file.read, 1 << 20), b"")
                agent.stage_files(chunks, name=folder, files=files_key(name))


def _fail(items: list[Planned], error: HostError) -> None:
    for item in items:
        item.cell.status, item.cell.reason = Status.FAILED, str(error)
