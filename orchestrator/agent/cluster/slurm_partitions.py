"""The partitions that a host's jobs go to: their nodes, and how much memory a job may have there."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ..errors import AgentError
from ..protocol.job import SlurmSettings
from ..tools import ToolFailed
from .slurm_client import ask, own_options

# --all shows hidden partitions too. sinfo refuses --partition beside it, and ignores a mistyped one.
_SINFO = ("sinfo", "--noheader", "--all")
_ALL_MEMORY = "--mem=0"
_UNAVAILABLE = re.compile(r"^(down|drain|fail|maint|inval|future|reserved|unk)|[*$]$")


class _Limit(NamedTuple):
    """MaxMemPerCPU or MaxMemPerNode."""

    mib: int
    per_cpu: bool


class _Node(NamedTuple):
    cpus: int
    mib: int  # what Slurm has for jobs
    partitions: list[str]


def partitions(settings: SlurmSettings) -> list[str]:
    """The partitions that the jobs go to. Raises if Slurm lacks one of them."""
    try:
        known = list(dict.fromkeys(ask(*_SINFO, "--format=%P", timeout=50).split()))
    except ToolFailed as error:
        raise AgentError(f"cannot list the partitions: {error}") from None
    names = [name.rstrip("*") for name in known]
    wanted = _named(settings) or [name.rstrip("*") for name in known if name.endswith("*")]
    for name in wanted:
        if name not in names:
            raise AgentError(f"Slurm has no partition {name}. Set `partition` to one of {', '.join(names)}")
    return wanted


def nodes(settings: SlurmSettings) -> dict[str, str | None]:
    """Each node of the partitions, and why it takes no jobs if it does not."""
    wanted = partitions(settings)
    try:
        rows = _node_rows(settings.nodelist)
    except ToolFailed as error:
        raise AgentError(f"cannot list the nodes: {error}") from None
    found: dict[str, str | None] = {}
    for name, partition, state, reason in rows:
        if partition in wanted:
            found[name] = f"Slurm has the node as {state} ({reason})" if _UNAVAILABLE.search(state) else None
    if not found:
        raise AgentError("Slurm lists no such node. Check `partition` and `nodelist` against `sinfo`")
    return found


def partition_options(settings: SlurmSettings) -> list[str]:
    """The sbatch option, if one is needed, that drops from a list the partitions that lack the job's nodes.

    Slurm's main scheduler takes such a node for unavailable, and leaves the job to the slow backfill.
    """
    if not settings.nodelist or len(named := _named(settings)) < 2:
        return []
    try:
        pairs = {(node, partition) for node, partition, *_ in _node_rows(settings.nodelist)}
    except ToolFailed:
        return []
    fit = [name for name in named if all((node, name) in pairs for node, _ in pairs)]
    return [f"--partition={','.join(fit)}"] if fit else []


def fewest_nodes(settings: SlurmSettings) -> int:
    """The size of the smallest job that one of the partitions takes."""
    try:
        least = [fields.get("MinNodes", "") for fields in _chosen(_named(settings))]
    except ToolFailed:
        return 1
    return max(1, min(map(int, filter(str.isdigit, least)), default=1))


def memory_option(settings: SlurmSettings) -> str:
    """The sbatch option for the most memory that the job may have on whichever node it gets.

    --exclusive gives every CPU, but not all memory, and Slurm never starts a job that asks for too much.
    """
    try:
        limits, members = _limits(_named(settings))
        candidates = _candidates(settings.nodelist or members) if any(limits.values()) else []
    except ToolFailed:  # if there is a limit after all, Slurm names it, and that ends the job
        return _ALL_MEMORY
    allowed: list[tuple[int, int]] = []  # MiB and CPUs, for each node in each partition
    binding: list[_Limit] = []
    for node in candidates:
        for limit in (limits[name] for name in node.partitions if name in limits):
            most = limit.mib * (node.cpus if limit.per_cpu else 1) if limit else node.mib
            allowed.append((min(most, node.mib), node.cpus))
            # Slurm takes --mem=0 for the size of the partition's first node, which a nodelist may omit.
            if limit and (most < node.mib or settings.nodelist):
                binding.append(limit)
    if not binding:
        return _ALL_MEMORY
    if any(limit.per_cpu for limit in binding):
        return f"--mem-per-cpu={min(mib // cpus for mib, cpus in allowed)}M"
    return f"--mem={min(mib for mib, _ in allowed)}M"


def _node_rows(nodelist: str | None) -> list[list[str]]:
    """Name, partition, state and reason, for each node in each of its partitions."""
    among = [f"--nodes={nodelist}"] if nodelist else []
    rows = ask(*_SINFO, "--Node", "--format=%N|%R|%T|%E", *among, timeout=50).splitlines()
    return [row.split("|", 3) for row in rows if row.count("|") >= 3]


def _named(settings: SlurmSettings) -> list[str]:
    """The partitions that sbatch will be given. None at all means the default one."""
    in_options = re.findall(r"(?:^| )(?:--part\w*[= ]|-p ?)(\S+)", " ".join(own_options(settings)))
    named = [os.environ.get("SBATCH_PARTITION"), settings.partition, *in_options]
    return list(filter(None, next(filter(None, reversed(named)), "").split(",")))


def _chosen(wanted: list[str]) -> list[dict[str, str]]:
    """scontrol's records of these partitions, or of the default one."""
    return [
        fields
        for fields in _show("partition")
        if (fields.get("PartitionName") in wanted if wanted else fields.get("Default") == "YES")
    ]


def _limits(wanted: list[str]) -> tuple[dict[str, _Limit | None], str]:
    """The memory limit of each of these partitions, or of the default one, and a list of all their nodes."""
    chosen = _chosen(wanted)
    config = dict(
        re.findall(r"^(MaxMemPer\w+) *= (\S+)", ask("scontrol", "show", "config", timeout=30), re.M)
    )
    limits = {fields["PartitionName"]: _limit(fields, config) for fields in chosen}
    members = [fields.get("Nodes", "(null)") for fields in chosen]
    return limits, ",".join(names for names in members if names != "(null)")


def _limit(partition: dict[str, str], config: dict[str, str]) -> _Limit | None:
    for fields in (partition, config):
        for key in ("MaxMemPerCPU", "MaxMemPerNode"):
            if fields.get(key, "").isdigit():
                return _Limit(int(fields[key]), per_cpu=key == "MaxMemPerCPU")
        if "MaxMemPerCPU" in fields:  # UNLIMITED. Under the other key, that only means "not set here"
            break
    return None


def _candidates(names: str) -> list[_Node]:
    found = []
    for fields in _show("node", names):
        number = {key: int(value) for key, value in fields.items() if value.isdigit()}
        if number.get("CPUTot") and number.get("RealMemory"):
            mib = number["RealMemory"] - number.get("MemSpecLimit", 0)
            found.append(_Node(number["CPUTot"], mib, fields.get("Partitions", "").split(",")))
    return found


def _show(*what: str) -> list[dict[str, str]]:
    """scontrol's records. Of a key that recurs, the first counts: free text, such as a Reason, comes last."""
    lines = ask("scontrol", "--all", "--oneliner", "show", *what, timeout=30).splitlines()
    return [dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line))) for line in lines]
