"""The requests of job/control.py for a cluster: the same job and journal, inside an allocation."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import sys
import time
from typing import Any

from .. import home
from ..errors import AgentError
from ..files import remove_tree, write_atomically
from ..job import control, journal
from ..job.folder import JobFolder
from ..protocol.probe import Probe
from ..tools import ToolFailed
from . import slurm_queue
from .slurm_queue import State

# Per final state: the status of the cells that it cut short, its sign in the job's output, and the cause.
_ENDINGS = {
    "TIMEOUT": (
        "timeout",
        "DUE TO TIME LIMIT",
        "Slurm's time limit was reached. Raise `time` under `slurm:`",
    ),
    "PREEMPTED": ("cancelled", "DUE TO PREEMPTION", "Slurm pre-empted the job for another. Try again"),
    "NODE_FAIL": ("failed", "DUE TO NODE FAILURE", "a node failed, and Slurm ended the job. See `sinfo -R`"),
    "OUT_OF_MEMORY": (
        "failed",
        r"oom.kill|[Ee]xceeded (\w+ )?memory limit",
        "out of memory: Slurm ended the job. Choose a smaller size or batch",
    ),
    "CANCELLED": ("cancelled", "CANCELLED AT", "someone cancelled the Slurm job"),
}
# Where memory is polled, not capped by a cgroup, only the job's output tells that it ran out.
_VAGUE = ("CANCELLED", "COMPLETED", "FAILED", "UNKNOWN")
_UNAVAILABLE = re.compile(r"^(down|drain|fail|maint|inval|future|reserved|unk)|[*$]$")
_PAUSE_SECONDS = 0.25


def nodes(settings: dict[str, Any]) -> dict[str, str | None]:
    """Each node of the partition, and why it takes no jobs if it does not."""
    asked = [f"--partition={settings['partition']}"] if settings["partition"] else []
    asked += [f"--nodes={settings['nodelist']}"] if settings["nodelist"] else []
    try:
        rows = slurm_queue.ask("sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%T|%E", *asked)
    except ToolFailed as error:
        raise AgentError(f"cannot list the nodes: {error}") from None
    found: dict[str, str | None] = {}
    for name, partition, state, reason in (row.split("|", 3) for row in rows.splitlines() if "|" in row):
        if settings["partition"] or partition.endswith("*"):  # else only the default partition
            out = _UNAVAILABLE.search(state)
            found[name] = f"Slurm has the node as {state} ({reason})" if out else None
    if not found:
        raise AgentError("Slurm lists no such node. Check `partition` and `nodelist` against `sinfo`")
    return found


def known_probe(host: str, settings: dict[str, Any]) -> Probe | None:
    """The compute node that this host got last time."""
    with contextlib.suppress(OSError, ValueError), open(_probe_cache(host, settings)) as file:
        return Probe.parse(json.load(file))
    return None


def await_probe(name: str, host: str, settings: dict[str, Any], wait: float) -> dict[str, Any]:
    """Sends a short job to look at a compute node. Ask again until there is a `probe`.

    It is exclusive like the real job, which otherwise would be given other CPUs and cards.
    """
    folder = JobFolder(name)
    os.makedirs(folder.path, exist_ok=True)
    deadline = time.monotonic() + wait
    try:
        slurm_queue.submit_once(folder, "cluster.slurm", {**settings, "time": "5"}, nodes=1)
        while True:
            state = slurm_queue.state_of(folder)
            if os.path.exists(folder.at("probe.json")):
                os.replace(folder.at("probe.json"), _probe_cache(host, settings))
                remove_tree(folder.path)
                return {"probe": known_probe(host, settings)}
            if state.final:
                raise AgentError(_ending(folder, state)[1])
            if time.monotonic() > deadline:
                return {"state": _describe(state), "held_back": _is_held_back(state)}
            time.sleep(_PAUSE_SECONDS)
    except AgentError:
        remove_tree(folder.path)
        raise


def start(name: str, job: dict[str, Any]) -> None:
    folder, settings = control.existing(name), job["slurm"]
    if not os.path.exists(folder.job):
        cache = _probe_cache(job["name"], settings)
        write_atomically(folder.job, json.dumps({**job, "probe_cache": cache}).encode())
    if not folder.cancel_reason():
        try:
            slurm_queue.submit_once(folder, "job.runner", settings, job["nodes"])
        except AgentError:
            os.unlink(folder.job)  # never started, so `orch clean` may take the folder
            raise


def follow(name: str, offset: int, wait: float) -> dict[str, Any]:
    folder = control.existing(name)
    deadline = time.monotonic() + wait
    while True:
        # Asked first: a job that is over now has written all it ever will.
        submitted = os.path.exists(folder.at("submitting"))
        state = slurm_queue.state_of(folder) if submitted else State("CANCELLED")
        records, after = journal.read(folder.journal, offset)
        reply = {"records": records, "offset": after, "over": bool(records) and records[-1]["kind"] == "end"}
        if records:
            return reply
        if state.final:
            status, cause = _ending(folder, state)
            return {**reply, "over": True, "death": cause, "death_status": status}
        if time.monotonic() > deadline:
            if not after:
                _leave_queue_if_due(folder, state)
            return {**reply, "state": _describe(state) if not after or state.name == "SUSPENDED" else None}
        time.sleep(_PAUSE_SECONDS)


def cancel(name: str, reason: str) -> None:
    folder = JobFolder(name)
    control.cancel(name, reason)
    try:
        slurm_queue.cancel(folder)
    except ToolFailed as error:
        if not os.path.exists(folder.job):  # else `follow` tries again
            raise AgentError(f"cannot cancel the Slurm job: {error}") from None


def _leave_queue_if_due(folder: JobFolder, state: State) -> None:
    patience, since = folder.read_job()["wait"], os.path.getmtime(folder.job)
    if reason := folder.cancel_reason():
        if state.name == "PENDING":  # scancel failed, or came before a slow submission had arrived
            cancel(folder.name, reason)
    elif _is_held_back(state) and patience is not None and time.time() > since + patience:
        open(folder.at("too-long"), "wb").close()
        cancel(folder.name, f"still {_describe(state)} after {patience:g} s. Allow more with --wait")


def _is_held_back(state: State) -> bool:
    """A job has the reason "None" until the scheduler has looked at it."""
    return state.name == "PENDING" and state.reason != "None"


def _describe(state: State) -> str:
    if state.name == "UNSEEN":
        return f"waiting for Slurm ({state.reason})"
    if state.name == "PENDING":
        return f"queued as Slurm job {state.number}" + f" ({state.reason})" * _is_held_back(state)
    return f"Slurm job {state.number} is {state.name.lower()}"


def _ending(folder: JobFolder, state: State) -> tuple[str, str]:
    """The status and the cause."""
    if reason := folder.cancel_reason():
        return "busy" if os.path.exists(folder.at("too-long")) else "cancelled", reason
    output = None
    with contextlib.suppress(OSError), open(folder.log, "rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 16)))
        output = log.read().decode(errors="replace")
    for name, (status, sign, cause) in _ENDINGS.items():
        if state.name == name or (state.name in _VAGUE and re.search(sign, output or "")):
            return status, cause
    if output is not None:
        words = folder.last_words() or "the agent was killed"
        return "failed", f"the Slurm job ended early, as {state.name}: {words}"
    if state.name != "UNKNOWN":
        advice = f"The compute nodes must see {home.workdir()}; choose a shared `workdir:`"
        return "failed", f"the Slurm job ended as {state.name} and wrote nothing. {advice}"
    if os.path.exists(folder.at("submitted")):
        return "failed", "the job left Slurm's queue without having run, and Slurm no longer knows why"
    return "failed", "Slurm did not answer the submission, and the job never showed in its queue. Try again"


def _probe_cache(host: str, settings: dict[str, Any]) -> str:
    folder = os.path.join(home.workdir(), "slurm")
    os.makedirs(folder, exist_ok=True)
    which = json.dumps([host, *(settings[k] for k in ("partition", "nodelist", "gpus", "options", "setup"))])
    return os.path.join(folder, f"probe-{hashlib.sha256(which.encode()).hexdigest()[:16]}.json")


def main() -> None:
    """The job that await_probe sends."""
    from ..hardware.probe import collect

    write_atomically(JobFolder(sys.argv[1]).at("probe.json"), json.dumps(collect()).encode())
