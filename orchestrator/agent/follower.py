"""The agent on every machine of a job but the first: it does as the leader says, and ends with it."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
from typing import Any

from .errors import AgentError, describe
from .folder import JobFolder
from .node import Node
from .peer import Lost, Peer

MEETING_VARIABLE = "ORCH_MEETING"  # in an allocation; a group's members find it in their job


def follow(node: Node, meeting: dict[str, Any], rank: int) -> None:
    peer = _join(meeting)
    address = peer.socket.getpeername()[0]
    with contextlib.suppress(Lost), contextlib.closing(node):
        peer.send(rank=rank, name=node.name, identity=node.identity)
        while peer.has_news(None):
            order = peer.receive(60)
            try:
                if order["do"] == "try_lock":
                    peer.send(answer=node.try_lock(order["us"]))
                elif order["do"] == "open":
                    peer.send(answer=node.open(), probe=node.probe)
                elif order["do"] == "observe":
                    peer.send(answer=node.observe(peer.has_news))
                elif order["do"] == "trial":
                    order["facts"]["nodes"].update(rank=rank, address=address)
                    peer.send(answer=node.trial(order["cell"], order["facts"], peer.has_news))
                # A "stop" has done its work by arriving.
            except Exception as error:
                peer.send(error=describe(error))


def _join(meeting: dict[str, Any]) -> Peer:
    problems = []
    for address in meeting["addresses"]:
        try:
            peer = Peer(socket.create_connection((address, meeting["port"]), 10))
            peer.shake_hands(meeting["token"], "follower", "leader")
            return peer
        except (OSError, Lost) as error:
            problems.append(f"{address}: {error}")
    raise AgentError(f"cannot reach the first host on port {meeting['port']} ({'; '.join(problems)})")


def main() -> None:
    folder = JobFolder(sys.argv[1])
    plan = folder.read_job()
    if plan["slurm"]:
        plan["name"] = os.environ["SLURMD_NODENAME"]
        plan["meeting"], plan["rank"] = (
            json.loads(os.environ.pop(MEETING_VARIABLE)),
            int(os.environ["SLURM_PROCID"]) + 1,
        )
    follow(
        Node(folder, plan, [int(descriptor) for descriptor in sys.argv[2:]]), plan["meeting"], plan["rank"]
    )
