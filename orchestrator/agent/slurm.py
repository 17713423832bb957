"""The requests of jobs.py for a cluster: the same job and journal, inside an allocation."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
import time
from typing import Any

from . import home, jobs, journal, slurm_queue
from .errors import AgentError
from .folder import JobFolder, remove_tree
from .runtimes.tools import ToolFailed, run
from .slurm_queue import State

# Per final state: the status of the cells that it cut short, its sign in the job's output, and the cause.
_ENDINGS = {
    "TIMEOUT": (
        "timeout",
        "DUE TO TIME LIMIT",
        "Slurm's time limit was reached. Raise `time` under `slurm:`",
    ),
    "PREEMPTED": ("cancelled", "DUE TO PREEMPTION", "Slurm pre-empted the job for another. Try again"),
    "NODE_FAIL": ("failed", "DUE TO NODE FAILURE", "a node failed, and Slurm ended the job"),
    "OUT_OF_MEMORY": ("failed", "oom", "Slurm ended the job for being out of memory. Choose a smaller size"),
    "CANCELLED": ("cancelled", "CANCELLED AT", "someone cancelled the Slurm job"),
}
_UNAVAILABLE = ("down", "drain", "fail", "maint", "inval", "future", "unk")


def nodes(settings: dict[str, Any]) -> dict[str, str | None]:
    """Each node of the partition, and why it takes no jobs if it does not."""
    asked = [f"--partition={settings['partition']}"] if settings["partition"] else []
    asked += [f"--nodes={settings['nodelist']}"] if settings["nodelist"] else []
    try:
        rows = run(["sinfo", "--noheader", "--Node", "--format=%N|%P|%T|%E", *asked], 60).splitlines()
    except ToolFailed as error:
        raise AgentError(f"cannot list the nodes: {error}. Check that this is a login node") from None
    found: dict[str, str | None] = {}
    for name, partition, state, reason in (row.split("|", 3) for row in rows):
        if settings["partition"] or partition.endswith("*"):  # else only the default partition
            out = state.startswith(_UNAVAILABLE) or state.endswith("*")
            found[name] = f"Slurm has the node as {state} ({reason})" if out else None
    if not found:
        raise AgentError("Slurm lists no such node. Check `partition` and `nodelist` against `sinfo`")
    return found


def known_probe(settings: dict[str, Any]) -> dict[str, Any] | None:
    """The compute node that these settings got last time."""
    with contextlib.suppress(OSError, ValueError), open(_probe_cache(settings)) as file:
        return json.load(file)
    return None


def await_probe(name: str, settings: dict[str, Any], wait: float) -> dict[str, Any]:
    """Sends a short job to look at a compute node. Ask again until there is a `probe`."""
    folder = JobFolder(name)
    os.makedirs(folder.path, exist_ok=True)
    slurm_queue.submit_once(folder, "slurm", {**settings, "time": "5"}, [])
    deadline = time.monotonic() + wait
    while True:
        state = slurm_queue.state_of(folder)
        with contextlib.suppress(FileNotFoundError):
            os.replace(folder.at("probe.json"), _probe_cache(settings))
            remove_tree(folder.path)
            return {"probe": known_probe(settings)}
        if state.final:
            cause = _ending(folder, state)[1]
            remove_tree(folder.path)
            raise AgentError(cause)
        if time.monotonic() > deadline:
            return {"state": _queueing(state)}
        time.sleep(0.25)


def start(name: str, job: dict[str, Any]) -> None:
    folder, settings = jobs.existing(name), job["slurm"]
    if not os.path.exists(folder.job):
        home.write_atomically(folder.job, json.dumps({**job, "probe_cache": _probe_cache(settings)}).encode())
    if not folder.cancel_reason():
        count = [] if settings["nodelist"] else [f"--nodes={job['nodes']}"]
        slurm_queue.submit_once(folder, "job", settings, ["--exclusive", "--mem=0", *count])


def follow(name: str, offset: int, wait: float) -> dict[str, Any]:
    folder = jobs.existing(name)
    deadline = time.monotonic() + wait
    while True:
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
            return reply if after else {**reply, "state": _wait_in_queue(folder, state)}
        time.sleep(0.25)


def cancel(name: str, reason: str) -> None:
    folder = JobFolder(name)
    jobs.cancel(name, reason)
    try:
        run(["scancel", f"--user={os.getuid()}", f"--name={slurm_queue.job_name(folder)}"], 50)
    except ToolFailed as error:
        if not os.path.exists(folder.job):  # a job of ours ends by itself when it sees the reason
            raise AgentError(f"cannot cancel the Slurm job: {error}") from None


def _wait_in_queue(folder: JobFolder, state: State) -> str:
    patience = folder.read_job()["wait"]
    if (
        state.name == "PENDING"
        and patience is not None
        and time.time() > os.path.getmtime(folder.job) + patience
    ):
        open(folder.at("too-long"), "wb").close()
        cancel(
            folder.name,
            f"still in Slurm's queue ({state.reason}) after {patience:g} s. Allow more with --wait",
        )
    return _queueing(state)


def _queueing(state: State) -> str:
    return (
        f"queued in Slurm ({state.reason})"
        if state.name == "PENDING"
        else f"starting Slurm job {state.number}"
    )


def _ending(folder: JobFolder, state: State) -> tuple[str, str]:
    if reason := folder.cancel_reason():
        return "busy" if os.path.exists(folder.at("too-long")) else "cancelled", reason
    words = folder.last_words()
    for name, (status, sign, cause) in _ENDINGS.items():
        if state.name == name or (state.name == "UNKNOWN" and sign in words):
            return status, cause
    if (
        not os.path.exists(folder.at("submitted"))
        and state.name == "UNKNOWN"
        and not os.path.exists(folder.log)
    ):
        return (
            "failed",
            "Slurm did not answer the submission, and the job never showed in its queue. Try again",
        )
    hint = (
        words or f"it wrote nothing. The compute nodes must see {home.workdir()}; choose a shared `workdir:`"
    )
    return "failed", f"the Slurm job ended early, as {state.name}: {hint}"


def _probe_cache(settings: dict[str, Any]) -> str:
    folder = os.path.join(home.workdir(), "slurm")
    os.makedirs(folder, exist_ok=True)
    which = json.dumps([settings[key] for key in ("partition", "nodelist", "gpus", "options", "setup")])
    return os.path.join(folder, f"probe-{hashlib.sha256(which.encode()).hexdigest()[:16]}.json")


def main() -> None:
    """The job that await_probe sends."""
    from .probe import collect

    home.write_atomically(JobFolder(sys.argv[1]).at("probe.json"), json.dumps(collect()).encode())
