"""The agent on every machine of a job but the first: it does as the leader says, and ends with it."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import time
from collections import Counter
from functools import partial
from typing import Any, Iterator

from ..errors import AgentError, describe
from ..job import processes
from ..job.folder import JobFolder
from ..job.node import Node
from .peer import Lost, Peer

MEETING_VARIABLE = "ORCH_MEETING"  # in an allocation; a group's members find it in their job
_LOOKS = 3  # at a new process, whose environment changes when it starts its program


def follow(folder: JobFolder, node: Node, meeting: dict[str, Any], rank: int) -> None:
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
                    peer.send(answer=node.open(), probe=node.probe, time=time.time())
                elif order["do"] == "observe":
                    answer = node.observe(peer.has_news, partial(_newcomers, folder, Counter()))
                    # Whatever a dead mpirun left here would slow the next trial.
                    processes.kill_marked("ORCH_RESULT", folder.path + os.sep)
                    peer.send(answer=answer)
                elif order["do"] == "trial":
                    order["facts"]["nodes"].update(rank=rank, address=address)
                    peer.send(answer=node.trial(order["cell"], order["facts"], peer.has_news))
                # A "stop" has done its work by arriving.
            except Exception as error:
                peer.send(error=describe(error))


def _newcomers(folder: JobFolder, looks: Counter[str]) -> Iterator[int]:
    """The processes of this job that have just started here. Slurm starts MPI's ranks, yet they are ours."""
    mark = os.fsencode(f"ORCH_RESULT={folder.path}{os.sep}")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        looks[pid] += 1
        if looks[pid] <= _LOOKS:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
                if mark in environment.read():
                    looks[pid] = _LOOKS
                    yield int(pid)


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
        plan["rank"] = int(os.environ["SLURM_PROCID"]) + 1
        plan["meeting"] = json.loads(os.environ.pop(MEETING_VARIABLE))
        # The address by which srun reached this node is surer than the leader's name for itself.
        plan["meeting"]["addresses"][:0] = os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "").split()
    node = Node(folder, plan, [int(descriptor) for descriptor in sys.argv[2:]])
    follow(folder, node, plan["meeting"], plan["rank"])
