"""The other members of a group. The first one's agent leads theirs, and its journal tells of them all."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..agent.protocol.job import Job
from ..errors import HostError, OrchError, Unreachable
from ..inventory import Host
from ..plan.devices import place
from ..records import device_name
from ..remote import probing
from ..remote.client import Agent, connect
from . import cells, prepare
from .state import RunState
from .stopping import discard_job, stop_job


class Followers:
    def __init__(self, state: RunState, name: str, say: Callable[[str], None]) -> None:
        self._state, self._name, self._say = state, name, say
        self._hosts = state.plan.members_of(name)[1:]
        self._seen: set[str] = set()

    def prepare(self, planned: list[cells.Planned]) -> list[cells.Member]:
        """Each follower's probe and copy of the cells. A cell that one of them cannot run ends for all."""
        members = []
        for rank, host in enumerate(self._hosts, 1):
            ours = [item for item in planned if item.pending and item.nodes > rank]
            if not ours:
                break
            theirs = [replace(item, cell=replace(item.cell), original=item) for item in ours]
            with self._link(host) as agent:
                probe = probing.probe(agent)
                for item in theirs:
                    placement = place(item.workload, item.task.params, device_name(item.cards), probe)[0]
                    item.rule_out(placement.skipped, placement.failed)
                prepare.provision(self._state, agent, host, probe, theirs, self._say)
            for item, copy in zip(ours, theirs, strict=True):
                if not copy.pending:
                    item.cell.status = copy.cell.status
                    item.cell.reason = f"on {host.name}: {copy.cell.reason}"
            members.append((host, probe, theirs))
        return members

    def start(self, leader: Agent, folder: str, job: Job) -> str | None:
        """Starts the followers, if the leader is waiting for them. Says why one cannot be started."""
        if job.followers and (meeting := leader.meeting(folder)):
            for host, theirs in zip(self._hosts, job.followers, strict=False):
                try:
                    with self._link(host) as agent:
                        agent.stage(self._folder(host))
                        agent.start(self._folder(host), theirs.replace(meeting=meeting))
                except HostError as error:
                    return str(error)
        return None

    def stop(self, job: Job, reason: str) -> None:
        for host in self._hosts[: len(job.followers)]:
            with self._link(host, launched=True) as agent:
                stop_job(agent, host, self._folder(host), reason, self._say)

    def discard(self) -> str | None:
        """Removes the followers' folders, which hold no results. Says what is known to be running still."""
        running = None
        for host in self._hosts:
            with contextlib.suppress(OrchError), self._link(host) as agent:
                if left := discard_job(agent, host, self._folder(host), self._state.board.note).running:
                    running = f"{host.name}: {left}"
        return running

    def _folder(self, host: Host) -> str:
        return cells.follower_folder_name(self._state.ongoing.run, self._name, host.name)

    @contextlib.contextmanager
    def _link(self, host: Host, launched: bool = False) -> Iterator[Agent]:
        try:
            with connect(self._state.connector, host, launched=launched) as agent:
                self._seen.add(host.name)
                yield agent
        except Unreachable as error:
            transient = error.transient and host.name in self._seen
            raise Unreachable(f"{host.name}: {error}", transient=transient) from None
        except HostError as error:
            raise HostError(f"{host.name}: {error}") from None
