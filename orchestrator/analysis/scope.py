"""Which of the stored results `--hosts` and `--workloads` pick."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from ..errors import BadInput
from ..records import Cell
from ..text import suggest
from .results import Result

if TYPE_CHECKING:
    from ..inventory import Inventory


class Scope(NamedTuple):
    hosts: str | None = None
    workloads: str | None = None
    inventory: "Inventory | None" = None  # for its tags

    def pick(self, results: list[Result]) -> list[Result]:
        if not results:
            return results
        cells = sorted((result.cell for result in results), key=lambda cell: cell.run.recency)
        hosts = {cell.host for cell in cells}
        if self.hosts is not None:
            hosts = set(select_hosts(cells, self.inventory, self.hosts))
        known = {cell.workload for cell in cells}
        workloads = known if self.workloads is None else _workloads(self.workloads, known)
        if picked := [r for r in results if r.cell.host in hosts and r.cell.workload in workloads]:
            return picked
        raise BadInput(f"'{self.hosts}' has no results{' of those workloads' if self.workloads else ''}.")


def select_hosts(cells: Iterable[Cell], inventory: "Inventory | None", pattern: str) -> list[str]:
    """The hosts that match, whether they are in the inventory or only have results."""
    from ..inventory import patterns  # with pydantic, which `orch --help` does without

    cells = list(cells)
    return patterns.select(pattern, tags_by_host(cells, inventory), clusters=_clusters(cells))


def tags_by_host(cells: list[Cell], inventory: "Inventory | None") -> dict[str, list[str]]:
    """The inventory's present tags, and for a host that it lacks those of its last cell."""
    present = {name: host.tags for name, host in inventory.hosts.items()} if inventory else {}
    of_nodes = {node: present[cluster] for node, cluster in _clusters(cells).items() if cluster in present}
    return {cell.host: cell.machine.tags for cell in cells} | of_nodes | present


def _clusters(cells: list[Cell]) -> dict[str, str]:
    """For each node, the cluster that it was measured through."""
    last = {cell.host: cell for cell in cells if cell.reproduce}
    return {host: cell.cluster for host, cell in last.items() if cell.cluster}


def _workloads(text: str, known: set[str]) -> set[str]:
    # An imported name may hold a comma.
    names = [text] if text in known else [name.strip() for name in text.split(",") if name.strip()]
    for name in names or [text]:
        if name not in known:
            raise BadInput(f"No result is of the workload '{name}'. {suggest(name, sorted(known))}")
    return set(names)
