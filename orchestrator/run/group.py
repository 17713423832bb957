"""The other members of a group. The first one's agent leads theirs, and its journal tells of them all."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

from ..agent.protocol.probe import Probe
from ..errors import HostError, OrchError, Unreachable
from ..inventory import Host
from ..plan.devices import place
from ..records import Json, Status
from ..remote import probing
from ..remote.client import Agent, connect
from . import cells, prepare
from .context import Context


class Followers:
    def __init__(self, context: Context, name: str, say: Callable[[str], None]) -> None:
        self._context, self._name, self._say = context, name, say
        self._hosts = context.plan.members_of(name)[1:]
        self._seen: set[str] = set()

    def prepare(self, planned: list[cells.Planned]) -> list[tuple[Host, Probe, list[cells.Planned]]]:
        """Each one's probe and its own copy of its cells. A cell that one of them cannot run fails."""
        context, plan, prepared = self._context, self._context.plan, []
        for rank, host in enumerate(self._hosts, 1):
            ours = [
                i
                for i in planned
                if i.cell.status is Status.PENDING and cells.nodes_needed(plan, i.task) > rank
            ]
            if not ours:
                break
            with self._link(host) as agent:
                probe = probing.probe(agent)
                theirs = [dataclasses.replace(item, cell=dataclasses.replace(item.cell)) for item in ours]
                for item in theirs:
                    workload, device = plan.workloads[item.task.workload], item.cell.device or "cpu"
                    placement = place(workload, item.task.params, device, probe)[0]
                    if placement.failed:
                        item.cell.status, item.cell.reason = Status.FAILED, placement.failed
                    elif placement.skipped:
                        item.cell.status, item.cell.reason = Status.SKIPPED, placement.skipped
                chosen = prepare.choose_environments(context.provisioner, agent, host, probe, plan, theirs)
                prepare.deliver_environments(context.provisioner, agent, host, chosen, self._say)
                agent.stage(name=self._folder(host))
            for item, copy in zip(ours, theirs, strict=True):
                if copy.cell.status is not Status.PENDING:
                    item.cell.status, item.cell.reason = (
                        copy.cell.status,
                        f"on {host.name}: {copy.cell.reason}",
                    )
                copy.leads = item
            prepared.append((host, probe, theirs))
        return prepared

    def start(self, leader: Agent, folder: str, job: Json) -> None:
        if job["followers"] and (meeting := leader.meeting(name=folder)):
            for host, theirs in zip(self._hosts, job["followers"], strict=False):
                with self._link(host) as agent:
                    agent.start(
                        name=self._folder(host),
                        job={**theirs, "meeting": meeting},
                    )

    def discard(self) -> None:
        for host in self._hosts:
            with contextlib.suppress(OrchError), self._link(host) as agent:
                agent.discard(name=self._folder(host))

    def _folder(self, host: Host) -> str:
        return cells.folder_name(self._context.ongoing.run, f"{self._name} {host.name}")

    @contextlib.contextmanager
    def _link(self, host: Host) -> Iterator[Agent]:
        try:
            with connect(self._context.connector, host) as agent:
                self._seen.add(host.name)
                yield agent
        except Unreachable as error:
            raise Unreachable(
                f"{host.name}: {error}", transient=error.transient and host.name in self._seen
            ) from None
        except HostError as error:
            raise HostError(f"{host.name}: {error}") from None
