"""Preparing and clearing hosts outside a run: what `orch image` and `orch clean` work on."""

from collections.abc import Iterator

from ..errors import BadInput, HostError
from ..inventory import Host, Inventory, Workload, catalog
from ..remote.client import Agent
from ..remote.probing import probe
from . import flavours
from .environment import Environment
from .provisioner import Provisioner, wanted_image
from .recipe import Recipe


def standing_hosts(inventory: Inventory, pattern: str | None) -> list[Host]:
    names = [member for name in inventory.select(pattern) for member in inventory.groups.get(name, [name])]
    hosts = [inventory.hosts[name] for name in dict.fromkeys(names) if not inventory.hosts[name].rent]
    if not hosts:
        raise BadInput(
            "Rented hosts exist only during a run, so there is nothing to do on them. Choose others."
        )
    return hosts


def named_workloads(inventory: Inventory, names: str | None) -> list[Workload]:
    """By default one that runs on every device: all built-in workloads share their environments."""
    known = {**catalog(), **inventory.workloads}
    chosen = [name.strip() for name in (names or "linpack").split(",")]
    for name in chosen:
        if name not in known:
            raise BadInput(f"There is no workload {name!r}. Choose from {', '.join(known)}.")
    return [known[name] for name in chosen]


def needs(
    provisioner: Provisioner, agent: Agent, host: Host, workloads: list[Workload], runtime: str | None
) -> list[Environment | HostError]:
    """Each environment that a run of these workloads would use on this host, or why there is none."""
    seen = probe(agent)
    found: dict[object, Environment | HostError] = {}
    for workload, gpus in _devices(workloads, seen["gpus"]):
        try:
            environment = provisioner.describe(agent, host, seen, workload, gpus, runtime)
            found.setdefault(environment, environment)
        except HostError as error:
            found.setdefault(str(error), error)
    return list(found.values())


def images_to_build(agent: Agent, host: Host, workloads: list[Workload]) -> list[tuple[str, Environment]]:
    """The images that can be built for this host, whatever its runtime, each with its processor."""
    seen = probe(agent)
    arch = flavours.processor(seen["system"]["arch"])
    wanted = []
    for workload, gpus in _devices(workloads, seen["gpus"]):
        if workload.dockerfile:
            wanted.append(wanted_image("docker", host, workload, None, arch))
        elif workload.requirements is not None and not host.image:
            recipe = Recipe.of(flavours.choose(arch, gpus, env=host.env), workload.requirements)
            wanted.append(wanted_image("docker", host, workload, recipe, arch))
    return [(arch, environment) for environment in dict.fromkeys(wanted)]


def _devices(workloads: list[Workload], gpus: list[dict]) -> Iterator[tuple[Workload, list[dict]]]:
    models = {gpu["name"]: gpu for gpu in reversed(gpus)}
    for workload in workloads:
        if workload.device == "cpu" or (workload.device == "any" and (workload.also_cpu or not gpus)):
            yield workload, []
        if workload.device != "cpu":
            yield from ((workload, [gpu]) for gpu in models.values())
