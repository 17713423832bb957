"""The leader's side of a job that spans machines: gathering the followers, and a trial on all of them."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from . import home
from .errors import AgentError
from .events import is_number
from .folder import JobFolder
from .follower import MEETING_VARIABLE
from .journal import Journal
from .node import Node, ShouldStop
from .peer import Lost, Peer

_GATHER_SECONDS = 180
_STOP_SECONDS = 120
_SLOWER_BY = 1.1  # than the fastest node, to be worth a warning


class Follower:
    """Another machine's Node, as the leader sees it."""

    def __init__(self, peer: Peer, hello: dict[str, Any]) -> None:
        self.peer = peer
        self.name, self.identity = str(hello["name"]), str(hello["identity"])
        self.probe: dict[str, Any] = {}
        self.reached_us_at = peer.socket.getsockname()[0].replace("::ffff:", "")

    def try_lock(self, us: dict[str, Any]) -> dict[str, Any] | None:
        return self._ask(do="try_lock", us=us)["answer"]

    def open(self) -> str | None:
        reply = self._ask(do="open")
        self.probe = reply["probe"]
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
    wanted, joined = plan["nodes"] - 1, {}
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
        home.write_atomically(folder.meeting, json.dumps(meeting).encode())
        journal.append("state", text="meeting the other hosts")
        listener.settimeout(0.2)
        deadline = time.monotonic() + _GATHER_SECONDS
        try:
            while len(joined) < wanted:
                pause(0)
                if time.monotonic() > deadline or (step and step.poll() is not None):
                    raise AgentError(
                        f"only {len(joined)} of the {wanted} other hosts reached {' or '.join(addresses)} "
                        f"on port {meeting['port']}. Let them reach each other on any TCP port"
                    )
                with contextlib.suppress(OSError, Lost):  # a stranger's connection is simply dropped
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
    command = [
        "srun",
        *shape,
        "--overlap",
        "--cpu-bind=none",
        "--export=ALL",
        *home.command_for("follower", folder.name),
    ]
    return subprocess.Popen(command, env={**os.environ, MEETING_VARIABLE: json.dumps(meeting)})


def trial(
    leader: Node,
    followers: list[Follower],
    cell: dict[str, Any],
    facts: dict[str, Any],
    should_stop: ShouldStop,
) -> dict[str, Any]:
    """The leader's record, with the followers' samples. The first node to fail stops the rest."""
    names = [leader.name, *(follower.name for follower in followers)]
    nodes = {"count": len(names), "names": names, "port": _free_port()}
    through_mpi = "engine" in cell["params"]
    order = {
        "do": "observe" if through_mpi else "trial",
        "cell": cell["id"],
        "facts": {**facts, "nodes": nodes},
    }
    over = threading.Event()
    faults: list[dict[str, Any]] = []

    def ended(name: str, record: dict[str, Any]) -> dict[str, Any]:
        if record["status"] != "ok":
            reason = record["reason"] if record.get("lost") else f"on {name}: {record['reason']}"
            faults.append({"status": record["status"], "reason": reason})
            over.set()
        return record

    def stopping() -> object:
        return over.is_set() or should_stop()

    with ThreadPoolExecutor(len(followers)) as pool:
        others = [
            pool.submit(lambda f: ended(f.name, f.run(order, stopping)), follower) for follower in followers
        ]
        try:
            ours = {**facts, "nodes": {**nodes, "rank": 0, "address": followers[0].reached_us_at}}
            record = ended(leader.name, leader.trial(cell["id"], ours, stopping))
            # The others end within moments of the leader; one that does not is stuck.
            deadline = time.monotonic() + (0 if through_mpi else _STOP_SECONDS)
            while time.monotonic() < deadline and not all(other.done() for other in others):
                time.sleep(0.05)
        finally:
            over.set()
    _merge(record, leader.name, [(follower, other.result()) for follower, other in zip(followers, others)])
    if faults:
        cause = next((fault for fault in faults if fault["status"] != "cancelled"), faults[0])
        record.update(cause, value=None)
    return record


def _merge(record: dict[str, Any], leader: str, others: list[tuple[Follower, dict[str, Any]]]) -> None:
    trace, details = record.setdefault("trace", {}), record.setdefault("details", {})
    step_seconds = {leader: details.get("node_step_seconds")}
    for follower, theirs in others:
        their_trace = theirs.get("trace", {})
        trace.setdefault("samples", {}).setdefault("nodes", {})[follower.name] = {
            "probe": follower.probe,
            "span": theirs.get("span"),
            "samples": their_trace.get("samples", {}),
        }
        if their_trace.get("log"):
            trace["log"] = f"{trace.get('log', '')}\n== {follower.name}\n{their_trace['log'][-4000:]}"
        record.setdefault("warnings", []).extend(
            {**warning, "message": f"{follower.name}: {warning['message']}"}
            for warning in theirs.get("warnings", [])
        )
        step_seconds[follower.name] = theirs.get("details", {}).get("node_step_seconds")
    details["node_names"] = list(step_seconds)
    if all(is_number(seconds) and seconds > 0 for seconds in step_seconds.values()):
        slowest = max(step_seconds, key=step_seconds.__getitem__)
        details.update(node_step_seconds=step_seconds, slowest_node=slowest)
        factor = step_seconds[slowest] / min(step_seconds.values())
        if factor > _SLOWER_BY:
            message = f"{slowest} takes {factor:.2f} times as long for a step as the fastest node."
            record["warnings"].append({"kind": "slow-node", "message": message})


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]
