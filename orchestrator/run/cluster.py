"""Slurm hosts: which nodes there are, and what a compute node is like."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..agent.protocol.probe import Probe
from ..errors import BadInput, HostError, OrchError
from ..inventory import Host
from ..plan import Plan
from ..records import Run
from ..remote import probing
from ..remote.client import Agent
from ..remote.pool import visit
from .cells import folder_name, slurm_settings
from .stopping import stop_job


class NotStarted(OrchError):
    """The wait for a compute node was given up."""


class NotWithdrawn(HostError):
    """A probing job may still be in the queue."""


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


def check_settings(agent: Agent, host: Host) -> None:
    """Raises if Slurm lacks a partition of the host, or any node for `each_node`. Nothing is submitted."""
    if host.slurm and host.slurm.each_node:
        _list_nodes(agent, host)
    elif host.slurm:
        agent.slurm_check_partitions(slurm_settings(host))


def known_probe(agent: Agent, host: Host) -> Probe | None:
    found = agent.slurm_known_probe(host.name, slurm_settings(host))
    return probing.checked(found) if found else None


def any_known_probe(agent: Agent, host: Host) -> Probe | None:
    """The probe of a compute node that an earlier job saw. Nothing is submitted."""
    if not (host.slurm and host.slurm.each_node):
        return known_probe(agent, host)
    hosts = (_node_as_host(host, node) for node in _list_nodes(agent, host))
    return next(filter(None, (known_probe(agent, node) for node in hosts)), None)


def await_probe(
    agent: Agent,
    host: Host,
    run: Run,
    wait: float | None,
    say: Callable[[str], None],
    stop: Callable[[], object],
) -> Probe:
    """Probes a compute node through the queue. Later runs plan for the node that the last job got."""
    started = time.monotonic()
    while True:
        reply = agent.slurm_await_probe(_probe_folder(run, host), host.name, slurm_settings(host), wait=2)
        if reply.probe:
            return probing.checked(reply.probe)
        say(reply.state[:300])
        if stop() or (reply.held_back and wait is not None and time.monotonic() > started + wait):
            _withdraw(run, agent, host)
            raise NotStarted(f"still {reply.state} after {wait or 0:g} s. Allow more with --wait")


def withdraw_probes(run: Run, hosts: list[Host], ssh_config: Path | None) -> dict[str, OrchError]:
    """Cancels the probing jobs that an orch left in the queue while it waited. Gives the failures."""
    answers = visit([host for host in hosts if host.slurm], ssh_config, partial(_withdraw, run))
    return {name: error for name, error in answers.items() if error}


def _probe_folder(run: Run, host: Host) -> str:
    return f"{folder_name(run, host.name)}-probe"


def _withdraw(run: Run, agent: Agent, host: Host) -> None:
    folder = _probe_folder(run, host)
    try:
        stop_job(agent, host, folder, "cancelled", lambda text: None)
    except HostError as error:
        raise NotWithdrawn(f"{error}. Withdraw the probing job with `scancel --name=orch-{folder}`") from None
    agent.discard(folder)


def _list_nodes(agent: Agent, host: Host) -> dict[str, str | None]:
    return agent.slurm_nodes(slurm_settings(host))


def _node_as_host(host: Host, node: str) -> Host:
    assert host.slurm
    slurm = host.slurm.model_copy(update={"nodelist": node, "nodes": 1, "each_node": False})
    return host.model_copy(update={"name": f"{host.name}-{node}", "slurm": slurm})
