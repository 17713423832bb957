"""The leader's side of a job that spans machines: gathering the followers, and a trial on all of them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from .. import home
from ..errors import AgentError
from ..files import write_atomically
from ..job.folder import JobFolder
from ..job.journal import Journal
from ..job.node import Node, ShouldStop
from .follower import MEETING_VARIABLE
from .merged_record import Part, merge
from .peer import Lost, Peer

_GATHER_SECONDS = 180
_STOP_SECONDS = 120
_LAST_WORDS_SECONDS = 3


class Follower:
    """Another machine's Node, as the leader sees it."""

    def __init__(self, peer: Peer, hello: dict[str, Any]) -> None:
        self.peer = peer
        self.name, self.identity = str(hello["name"]), str(hello["identity"])
        self.probe: dict[str, Any] = {}
        self.clock_ahead = 0.0  # of ours, in seconds
        self.reached_us_at = peer.socket.getsockname()[0].replace("::ffff:", "")

    def try_lock(self, us: dict[str, Any]) -> dict[str, Any] | None:
        return self._ask(do="try_lock", us=us)["answer"]

    def open(self) -> str | None:
        reply = self._ask(do="open")
        self.probe, self.clock_ahead = reply["probe"], reply["time"] - time.time()
        return reply["answer"]

    def run(self, order: dict[str, Any], should_stop: ShouldStop) -> dict[str, Any]:
        try:
            return self._ask(should_stop, **order)["answer"]
        except AgentError as error:
            return {"status": "failed", "reason": str(error), "lost": True}

    def close(self) -> None:
        """Waits until it has let go of its machine."""
        with contextlib.suppress(OSError), self.peer.socket as connection:
            connection.shutdown(socket.SHUT_WR)
            self.peer.has_news(5)

    def _ask(self, should_stop: ShouldStop = lambda: True, **order: Any) -> dict[str, Any]:
        try:
            self.peer.send(**order)
            while not self.peer.has_news(0.1):
                if should_stop():
                    self.peer.send(do="stop")
                    break
            reply = self.peer.receive(_STOP_SECONDS)
        except (Lost, ValueError) as error:  # ValueError: it was closed before
            self.peer.socket.close()  # a late answer must not be taken for the next one
            raise AgentError(f"{self.name} dropped out: {error}") from None
        if "error" in reply:
            raise AgentError(f"{self.name}: {reply['error']}")
        return reply


def gather(
    folder: JobFolder, plan: dict[str, Any], journal: Journal, pause: Callable[[float], None]
) -> list[Follower]:
    """In the order of their ranks. `pause` raises if the job has to stop."""
    wanted = plan["nodes"] - 1
    joined: dict[int, Follower] = {}
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", 0), family=family, dualstack_ipv6=both, backlog=1024) as listener:
        ours = [] if plan["slurm"] else os.environ.get("SSH_CONNECTION", "").split()[2:3]
        addresses = list(dict.fromkeys(filter(None, [*ours, plan["address"], socket.gethostname()])))
        meeting: dict[str, Any] = {
            "addresses": addresses,
            "port": listener.getsockname()[1],
            "token": os.urandom(16).hex(),
        }
        step = _start_in_allocation(folder, wanted, meeting) if plan["slurm"] else None
        write_atomically(folder.meeting, json.dumps(meeting).encode())
        journal.append("state", text="meeting the other hosts")
        listener.settimeout(0.2)
        deadline = time.monotonic() + _GATHER_SECONDS
        try:
            while len(joined) < wanted:
                pause(0)
                if step and step.poll() is not None:
                    raise AgentError(f"srun could not start the other nodes' agents: {folder.last_words()}")
                if time.monotonic() > deadline:
                    raise AgentError(
                        f"only {len(joined)} of the {wanted} other hosts reached {' or '.join(addresses)} "
                        f"on port {meeting['port']}. Let them reach each other on any TCP port"
                    )
                with contextlib.suppress(OSError, Lost):  # a stranger's connection is dropped
                    peer = Peer(listener.accept()[0])
                    peer.shake_hands(meeting["token"], "leader", "follower")
                    hello = peer.receive(10)
                    joined[hello["rank"]] = Follower(peer, hello)
        finally:
            os.unlink(folder.meeting)
    return [joined[rank] for rank in sorted(joined)]


def _start_in_allocation(folder: JobFolder, count: int, meeting: dict[str, Any]) -> subprocess.Popen[bytes]:
    here = os.environ["SLURMD_NODENAME"]
    shape = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", f"--exclude={here}"]
    # --overlap leaves the nodes free for MPI's own step.
    options = [
        "--overlap",
        "--cpu-bind=none",
        "--mpi=none",
        "--export=ALL",
        "--kill-on-bad-exit=0",
        "--wait=0",
    ]
    return subprocess.Popen(
        ["srun", *shape, *options, *home.command_for("cluster.follower", folder.name)],
        env={**os.environ, MEETING_VARIABLE: json.dumps(meeting)},
        stdin=subprocess.DEVNULL,
    )


def trial(
    leader: Node,
    followers: list[Follower],
    cell: dict[str, Any],
    facts: dict[str, Any],
    should_stop: ShouldStop,
) -> dict[str, Any]:
    """The leader's record, with the followers' samples. The first node to fail stops the rest."""
    team: list[Node | Follower] = [leader, *followers]
    nodes = {
        "count": len(team),
        "names": [node.name for node in team],
        "port": _free_port(),
        "least_cores": min(node.probe["cpu"]["usable_cores"] or 1 for node in team),
        "least_free_bytes": min(node.probe["memory"]["available_bytes"] or 0 for node in team),
    }
    through_mpi = "engine" in cell["params"]
    order = {
        "do": "observe" if through_mpi else "trial",
        "cell": cell["id"],
        "facts": {**facts, "nodes": nodes},
    }
    by_ending: list[str] = []
    deadlines: list[float] = []

    def ended(name: str, record: dict[str, Any]) -> dict[str, Any]:
        by_ending.append(name)
        if record["status"] != "ok":  # the true cause may be elsewhere, and needs a moment to be told
            deadlines.append(time.monotonic() + _LAST_WORDS_SECONDS)
        return record

    def stopping() -> object:
        return should_stop() or time.monotonic() >= min(deadlines, default=math.inf)

    with ThreadPoolExecutor(len(followers)) as pool:
        others = [pool.submit(lambda f: ended(f.name, f.run(order, stopping)), f) for f in followers]
        patience = 0
        try:
            ours = {**facts, "nodes": {**nodes, "rank": 0, "address": followers[0].reached_us_at}}
            record = ended(leader.name, leader.trial(cell["id"], ours, stopping))
            # The others end within moments of the leader; one that does not is stuck.
            patience = 0 if through_mpi else _STOP_SECONDS
        finally:
            deadlines.append(time.monotonic() + patience)
    records = [record, *(other.result() for other in others)]
    for follower, theirs in zip(followers, records[1:]):
        if through_mpi:
            theirs["span"] = record.get("span") and [at + follower.clock_ahead for at in record["span"]]
    return merge([Part(node.name, node.probe, theirs) for node, theirs in zip(team, records)], by_ending)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]
