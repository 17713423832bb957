"""Slurm hosts: which nodes there are, and what a compute node is like."""

import time
from collections.abc import Callable
from pathlib import Path

from ..agent.protocol.probe import Probe
from ..errors import BadInput, OrchError
from ..inventory import Host, Slurm
from ..plan import Plan
from ..records import Run
from ..remote import probing
from ..remote.client import Agent
from ..remote.pool import visit
from .cells import folder_name


class NotStarted(OrchError):
    """The wait for a compute node was given up."""


def with_each_node(plan: Plan, ssh_config: Path | None) -> Plan:
    """Every `each_node` host is replaced by its nodes, named HOST-NODE."""
    entries = [host for host in plan.hosts.values() if host.slurm and host.slurm.each_node]
    if not entries:
        return plan
    plan = plan.model_copy(deep=True)
    for entry, nodes in visit(entries, ssh_config, _list_nodes).items():
        if isinstance(nodes, OrchError):
            plan.unavailable[entry] = str(nodes)
            continue
        host, tasks = plan.hosts.pop(entry), plan.targets.pop(entry)
        for node, problem in nodes.items():
            alone = _node_as_host(host, node)
            name = alone.name
            if name in plan.hosts or name in plan.groups:
                raise BadInput(f"{name} names both a host and a node of {entry}. Rename the host.")
            plan.hosts[name], plan.targets[name], plan.entries[name] = alone, tasks, entry
            if problem:
                plan.unavailable[name] = problem
    return plan


def known_probe(agent: Agent, host: Host) -> Probe | None:
    found = agent.slurm_known_probe(host=host.name, settings=_settings(host).model_dump())
    return found and probing.checked(found)


def any_known_probe(agent: Agent, host: Host) -> Probe | None:
    """The probe of a compute node that an earlier job saw. Nothing is submitted."""
    if not (host.slurm and host.slurm.each_node):
        return known_probe(agent, host)
    hosts = (_node_as_host(host, node) for node in _list_nodes(agent, host))
    return next(filter(None, (known_probe(agent, node) for node in hosts)), None)


def await_probe(
    agent: Agent,
    host: Host,
    folder: str,
    patience: float | None,
    say: Callable[[str], None],
    stop: Callable[[], object],
) -> Probe:
    """Only the first run needs this; later ones plan for the node that the last job got."""
    folder, started = _probe_folder(folder), time.monotonic()
    while True:
        reply = agent.slurm_await_probe(
            name=folder,
            host=host.name,
            settings=_settings(host).model_dump(),
            wait=2,
        )
        if "probe" in reply:
            return probing.checked(Probe.parse(reply["probe"]))
        say(str(reply.get("state"))[:300])
        overdue = reply.get("held_back") and patience is not None and time.monotonic() > started + patience
        if stop() or overdue:
            _withdraw(agent, folder)
            raise NotStarted(f"still {reply.get('state')} after {patience or 0:g} s. Allow more with --wait")


def withdraw_probes(run: Run, hosts: list[Host], ssh_config: Path | None) -> None:
    """Of hosts that never started. An orch that was killed while it waited left that job in the queue."""

    def withdraw(agent: Agent, host: Host) -> None:
        _withdraw(agent, _probe_folder(folder_name(run, host.name)))

    visit([host for host in hosts if host.slurm], ssh_config, withdraw)


def _probe_folder(folder: str) -> str:
    return f"{folder}-probe"


def _withdraw(agent: Agent, folder: str) -> None:
    agent.slurm_cancel(name=folder, reason="")
    agent.discard(name=folder)


def _list_nodes(agent: Agent, host: Host) -> dict[str, str | None]:
    return agent.slurm_nodes(_settings(host).model_dump())


def _node_as_host(host: Host, node: str) -> Host:
    slurm = _settings(host).model_copy(update={"nodelist": node, "nodes": 1, "each_node": False})
    return host.model_copy(update={"name": f"{host.name}-{node}", "slurm": slurm})


def _settings(host: Host) -> Slurm:
    assert host.slurm
    return host.slurm
