"""Which tasks span machines, and how many a target has. Pure."""

from ..inventory import Host, Workload
from ..records import Params


def spans_hosts(workload: Workload, params: Params, slurm: bool) -> bool:
    """Linpack does so through MPI, which needs an allocation."""
    if workload.version is None or "nodes" not in params:
        return False
    return "engine" not in params or (slurm and params["engine"] == "hpl")


def most_nodes(members: list[Host]) -> int | None:
    """None where Slurm is simply asked for as many as the cells need."""
    slurm = members[0].slurm
    if not slurm:
        return len(members)
    if slurm.each_node:
        return 1
    if slurm.nodelist:
        from ClusterShell.NodeSet import NodeSet

        return len(NodeSet(slurm.nodelist))
    return slurm.nodes
