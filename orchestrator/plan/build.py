"""The plan of a run. It is stored, so that any later orch can start the hosts that are left."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, InstanceOf
from pydantic_core import PydanticSerializationError

from ..agent.protocol.experiment import Experiment
from ..errors import BadInput
from ..inventory import Host, Inventory, Workload, catalog
from ..inventory.values import PLACEHOLDER
from ..inventory.workload import HARNESS
from ..records import Cell, Params, format_value
from ..redact import HIDDEN, holds_secret
from ..text import listing
from . import params
from .command import compile_command, plain_words
from .files import Snapshot, snapshot
from .hooks import Hooks, hooks_of
from .nodes import most_nodes
from .one_off import command_workload
from .request import Request
from .script import command_of
from .version import env_digest

DEFAULT_WORKLOADS = ("linpack", "bert", "gru-tagger")
DEFAULT_ON_CARDS = "gpt"  # it joins them where there is a GPU


class Task(BaseModel):
    """A workload with one set of parameters. On a host it becomes a cell per device."""

    workload: str
    params: Params
    device: str
    variant: int | None = None
    cards_only: bool = False  # where it would run on a CPU, it makes no cell
    once: bool = False  # it has a single trial, after the rounds of the others


class Verification(BaseModel):
    """What `orch verify` was given besides the options of a run."""

    burn_seconds: float
    like: str | None = None


class Plan(BaseModel):
    request: Request
    hosts: dict[str, Host]  # the targets, and the members of groups
    groups: dict[str, list[str]] = {}
    entries: dict[str, str] = {}  # for a node of a cluster, the inventory's host that it came from
    unavailable: dict[str, str] = {}  # targets known to be down before the run, and why
    workloads: dict[str, Workload]
    versions: dict[str, str]
    env_digests: dict[str, str] = {}  # for each workload that has its `env:` from the inventory
    tasks: list[Task]
    targets: dict[str, list[int]]  # per host or group, its tasks
    warnings: list[str] = Field(default=[], exclude=True)  # of files that are not sent
    ab: InstanceOf[Experiment] | None = Field(default=None, exclude=True)  # it is stored with the run
    ab_words: list[str] = []  # what was given to `orch ab`
    verify: Verification | None = None
    retry_of: str | None = None  # the name of the run that `--retry` repeats
    hooks: Hooks | None = None

    @classmethod
    def from_stored(cls, text: str) -> Self:
        """A stored plan. What a built-in workload needs on a host is taken from the code that will run."""
        plan = cls.model_validate_json(text)
        for name, workload in plan.workloads.items():
            if "builtin" not in workload.model_fields_set:  # in format 1, only those had a version
                workload.builtin = workload.version is not None
                workload.snapshot = plan.versions[name]
            if workload.builtin and (current := catalog().get(workload.declared_name)):
                workload.mpi_program, workload.torch_optional = current.mpi_program, current.torch_optional
                workload.model_requirements = current.model_requirements
        return plan

    def tasks_of(self, target: str) -> list[Task]:
        return [self.tasks[index] for index in self.targets[target]]

    def members_of(self, target: str) -> list[Host]:
        return [self.hosts[name] for name in self.groups.get(target, [target])]

    def envs(self, workloads: Iterable[str]) -> dict[str, dict[str, str]]:
        """The `env:` of each of these, unless it is no longer the one that its version stands for."""
        envs = {name: self.workloads[name].env for name in workloads}
        digests = self.env_digests
        return {name: env for name, env in envs.items() if digests.get(name) in (None, env_digest(env))}

    def without_secrets(self) -> str:
        """The plan as it is stored: without the values of `env:`, or `wheels:`, which may hold a password."""
        hosts = {
            name: host.model_copy(
                update={"env": dict.fromkeys(host.env, ""), "wheels": host.wheels and "withheld"}
            )
            for name, host in self.hosts.items()
        }
        not_stored = {"workloads": {"__all__": {"mpi_program", "torch_optional", "model_requirements"}}}
        blank = {name: _blanked(self.workloads[name].env) for name in self.env_digests}
        stored = self.model_copy(update={"hosts": hosts, "workloads": _with_envs(self, blank)})
        try:
            return stored.model_dump_json(exclude=not_stored)
        except PydanticSerializationError:
            raise BadInput("A folder's name is not UTF-8, so the run cannot be stored. Rename it.") from None

    def unsent_files(self) -> list[str]:
        """The words of the user's command that name a file here which no host will get."""
        found = []
        for workload in (w for w in self.workloads.values() if not (self.request.workloads or w.cwd)):
            sent = [Path(file).resolve() for file in workload.files]
            words = self.request.command
            if self.ab_words and len(words) < 2 and not workload.script:  # a whole line in one word
                words = plain_words(workload.command) or workload.command.split()
            files = [word for word in words if os.path.isfile(word) and not os.path.isabs(word)]
            found += [word for word in files if not any(map(Path(word).resolve().is_relative_to, sent))]
        return list(dict.fromkeys(found))

    def ask_again(self, targets: Iterable[str]) -> str:
        """The `orch ab` command that compares the same variants on these targets."""
        hosts = ",".join(dict.fromkeys(self.entries.get(target, target) for target in targets))
        return shlex.join(["orch", "ab", "--hosts", hosts, *self.request.reproducing_flags(), *self.ab_words])

    def verify_again(self, targets: Iterable[str]) -> str:
        """The `orch verify` command that tests these targets in the same way."""
        assert self.verify
        hosts = ",".join(dict.fromkeys(self.entries.get(target, target) for target in targets))
        words = ["orch", "verify", "--hosts", hosts, *self.request.reproducing_flags()]
        words += [word for setting in self.request.sets for word in ("--set", setting)]
        return shlex.join([*words, "--burn", f"{self.verify.burn_seconds:.10g}s"])

    def reproduce(self, target: str, task: Task, device: str | None) -> str:
        """The command that measures one cell again."""
        if self.ab_words:
            return self.ask_again([target])
        if self.verify and self.workloads[task.workload].origin:  # `orch run` would take the user's own
            return self.verify_again([target])
        request, workload = self.request, self.workloads[task.workload]
        words = ["orch", "run", "--hosts", self.entries.get(target, target), *request.reproducing_flags()]
        usual = params.defaults(workload, request.quick)
        if request.one_off:  # all but a script's axes came from --set
            usual = {name: value for name, value in usual.items() if name in workload.accepts}
        for name, value in task.params.items():
            if usual.get(name) != value or (name == "nodes" and most_nodes(self.members_of(target)) != 1):
                words += ["--set", name + "=" + format_value(value).replace(",", "\\,")]
        if device and (device != "cpu" or workload.device == "any"):
            words += ["--device", task.device if task.device == "together" else device.partition("+")[0]]
        words += ["--trials", "1"] * task.once
        if not request.one_off:
            return shlex.join([*words, "--workloads", task.workload])
        words += [word for file in request.files for word in ("--file", file)]
        words += ["--script", request.script] if request.script else []
        return shlex.join([*words, "--", *request.command] if request.command else words)


def build(inventory: Inventory, request: Request, snapshots: Path | None) -> Plan:
    workloads, settings = chosen_workloads(inventory, request)
    asked = [(w, each) for w in workloads for each in params.combinations(w, settings, request.quick)]
    return for_hosts(inventory, request, asked, settings, snapshots)


def for_hosts(
    inventory: Inventory,
    request: Request,
    asked: list[tuple[Workload, Params]],
    settings: list[params.Setting],
    snapshots: Path | None,
    packed: dict[str, Snapshot] | None = None,
) -> Plan:
    """A plan that gives each target a task for each of `asked`, in that order. `packed` is by workload."""
    workloads = list({workload.name: workload for workload, _ in asked}.values())
    sized = {w.name for w in workloads for s in settings if s.name == "nodes" and s.applies_to(w)}
    tasks: list[Task] = []
    by_shape: dict[tuple[int | None, bool], list[int]] = {}
    targets = {}
    for name in inventory.select(request.hosts):
        members = inventory.members_of(name)
        if len(members) > 1 and any(host.rent or host.slurm for host in members):
            raise BadInput(f"The group {name} has a `rent:` or `slurm:` host. A group is of plain SSH hosts.")
        nodes, slurm = shape = most_nodes(members), bool(members[0].slurm)
        if shape not in by_shape:
            by_shape[shape] = list(range(len(tasks), len(tasks) + len(asked)))
            for workload, combination in asked:
                # Unless told otherwise, a group or an allocation works as a whole.
                whole = workload.name not in sized and workload.spans_hosts(combination, slurm)
                chosen = {**combination, "nodes": nodes} if nodes and whole else combination
                task = Task(workload=workload.name, params=chosen, device=request.device or "auto")
                task.cards_only = (
                    workload.name == DEFAULT_ON_CARDS and workload.builtin and not request.workloads
                )
                tasks.append(task)
        targets[name] = by_shape[shape]
    return assemble(inventory, request, workloads, tasks, targets, snapshots, packed)


def chosen_workloads(inventory: Inventory, request: Request) -> tuple[list[Workload], list[params.Setting]]:
    """A request's workloads, and what its suite and then --set say of their parameters."""
    settings = [params.parse_setting(text) for text in request.sets]
    if request.script:
        workloads = [_script_workload(request.script, request, settings)]
    elif request.command:
        workloads = [command_workload(request, settings)]
    else:
        workloads = list(
            map(inventory.workload, dict.fromkeys(request.workloads or _defaults(inventory, request)))
        )
    if request.suite:
        matrix = inventory.suite(request.suite).workloads
        settings[:0] = [params.Setting(w, name, values) for w in matrix for name, values in matrix[w].items()]
    params.check_settings(settings, workloads, request.one_off)
    return workloads, settings


def _defaults(inventory: Inventory, request: Request) -> tuple[str, ...]:
    if request.device == "cpu" or DEFAULT_ON_CARDS in inventory.workloads:  # the user's own, of that name
        return DEFAULT_WORKLOADS
    return (*DEFAULT_WORKLOADS, DEFAULT_ON_CARDS)


def _script_workload(script: str, request: Request, settings: list[params.Setting]) -> Workload:
    words = [script, *request.command]
    used = set(PLACEHOLDER.findall(" ".join(request.command))).difference(HARNESS["SCRIPT_AXES"])
    used.add("gpus")  # it chooses the cards, whether or not the script is told
    return Workload(
        name=" ".join(words),
        script=shlex.join(words),
        files=request.files,
        params=params.declared(settings, used),
    )


def repeat(
    inventory: Inventory, request: Request, cells: Iterable[Cell], earlier: Plan, snapshots: Path | None
) -> Plan:
    """A plan for just these cells of an earlier one, with hosts and workloads as they are defined now."""
    tasks: dict[str, Task] = {}
    targets: dict[str, list[int]] = {}
    asked = earlier.request.device or "auto"
    chosen: dict[str, Workload] = {}
    unseen: dict[str, None] = {}

    def add(host: str, task: Task) -> None:
        tasks.setdefault(key := task.model_dump_json(), task)
        if (index := list(tasks).index(key)) not in targets.setdefault(host, []):
            targets[host].append(index)

    for cell in cells:
        workload = (
            earlier.workloads[cell.workload] if earlier.request.one_off else inventory.workload(cell.workload)
        )
        chosen[workload.name] = workload
        given = params.defaults(workload, request.quick) | workload.implied() | cell.params
        if unknown := [name for name in workload.params if name not in given]:
            raise BadInput(
                f"{workload.name} now sweeps {', '.join(unknown)}, which that run did not. Run it anew."
            )
        device = asked if asked == "together" else cell.device or asked
        values = {name: given[name] for name in workload.params}
        add(cell.host, Task(workload=workload.name, params=values, device=device))
        if not cell.device and cell.host in earlier.targets:
            unseen[cell.host] = None
    for name in unseen:  # whose cards, if it has any, have no cells yet
        for task in earlier.tasks_of(name):
            if task.cards_only and task.workload not in inventory.workloads:
                chosen[task.workload] = inventory.workload(task.workload)
                add(name, task)
    workloads = list(chosen.values())
    # The nodes of a cluster are hosts in a plan, but not in the inventory.
    nodes = {
        name: host
        for name, host in with_secrets(earlier, inventory).hosts.items()
        if (entry := earlier.entries.get(name)) in inventory.hosts
        if host.slurm and name == f"{entry}-{host.slurm.nodelist}"  # unless it was renamed by itself
    }
    inventory = inventory.model_copy(update={"hosts": nodes | inventory.hosts})
    if gone := set(targets) - {*inventory.hosts, *inventory.groups}:
        lacking = {node: entry for node, entry in earlier.entries.items() if entry not in inventory.hosts}
        raise BadInput(
            f"{inventory.path} has no {listing(sorted(lacking.get(name, name) for name in gone), 20)}. "
            "After `orch store rename-host`, rename it there too. Otherwise leave it out with --hosts."
        )
    plan = assemble(inventory, request, workloads, list(tasks.values()), targets, snapshots)
    return plan.model_copy(update={"entries": earlier.entries})


def with_secrets(plan: Plan, inventory: Inventory | None) -> Plan:
    """A stored plan, with each `env:` and `wheels:` from the inventory again."""
    hosts = dict(plan.hosts)
    for name, host in plan.hosts.items():
        current = inventory and inventory.hosts.get(plan.entries.get(name, name))
        secrets = current.model_dump(include={"env", "wheels"}) if current else {"env": {}, "wheels": None}
        hosts[name] = host.model_copy(update=secrets)
    defined = inventory.workloads if inventory else {}
    origins = {name: plan.workloads[name].declared_name for name in plan.env_digests}
    envs = {name: defined[origin].env if origin in defined else {} for name, origin in origins.items()}
    return plan.model_copy(update={"hosts": hosts, "workloads": _with_envs(plan, envs)})


def _blanked(env: dict[str, str]) -> dict[str, str]:
    """It still shows which variables held secrets, as collecting needs those again."""
    return {name: HIDDEN if holds_secret(name, value) else "" for name, value in env.items()}


def _with_envs(plan: Plan, envs: dict[str, dict[str, str]]) -> dict[str, Workload]:
    return plan.workloads | {
        name: plan.workloads[name].model_copy(update={"env": envs[name]}) for name in envs
    }


def assemble(
    inventory: Inventory,
    request: Request,
    workloads: list[Workload],
    tasks: list[Task],
    targets: dict[str, list[int]],
    snapshots: Path | None,
    packed: dict[str, Snapshot] | None = None,
) -> Plan:
    groups = {name: inventory.groups[name] for name in targets if name in inventory.groups}
    commands = {workload.name: command_of(workload) for workload in workloads}
    for task in tasks:
        compile_command(commands[task.workload], task.params)  # refuses before any host is contacted
    for line in filter(None, (line for w in workloads for line in (w.setup, w.teardown))):
        compile_command(line, {})
    workloads = [w.model_copy(update={"inventory": inventory.path.absolute()}) for w in workloads]
    packed = packed or {
        w.name: Snapshot("", "", []) if w.builtin else snapshot(w, snapshots) for w in workloads
    }
    hosts = {host.name: host for target in targets for host in inventory.members_of(target)}
    return Plan(
        request=request,
        hosts=hosts,
        hooks=hooks_of(inventory, request.suite, hosts),
        groups=groups,
        workloads={
            w.name: w.model_copy(update={"folder": w.folder.absolute(), "snapshot": packed[w.name].name})
            for w in workloads
        },
        versions={workload.name: workload.version or packed[workload.name].version for workload in workloads},
        env_digests={
            w.name: env_digest(w.env) for w in workloads if w.env and w.declared_name in inventory.workloads
        },
        tasks=tasks,
        targets=targets,
        warnings=list(dict.fromkeys(warning for each in packed.values() for warning in each.warnings)),
    )
