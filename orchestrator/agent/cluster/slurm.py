"""The requests of job/control.py for a cluster: the same job and journal, inside an allocation."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import time

from .. import home
from ..errors import AgentError
from ..files import remove_tree
from ..job import control, journal
from ..job.folder import JobFolder, is_missing, write_record
from ..protocol.job import Job, SlurmSettings
from ..protocol.journal import EarlyStatus, FollowReply
from ..protocol.probe import Probe
from ..protocol.record import Record
from ..tools import ToolFailed
from . import slurm_queue
from .slurm_queue import State

# Per final state: the status of the cells that it cut short, its sign in the job's output, and the cause.
_ENDINGS: dict[str, tuple[EarlyStatus, str, str]] = {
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


class ProbeReply(Record):
    probe: Probe | None = None
    state: str = ""  # of the probing job, while there is no probe
    held_back: bool = False


def nodes(settings: SlurmSettings) -> dict[str, str | None]:
    """Each node of the partition, and why it takes no jobs if it does not."""
    asked = [f"--partition={settings.partition}"] if settings.partition else []
    asked += [f"--nodes={settings.nodelist}"] if settings.nodelist else []
    try:
        rows = slurm_queue.ask("sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%T|%E", *asked)
    except ToolFailed as error:
        raise AgentError(f"cannot list the nodes: {error}") from None
    found: dict[str, str | None] = {}
    for name, partition, state, reason in (row.split("|", 3) for row in rows.splitlines() if "|" in row):
        if settings.partition or partition.endswith("*"):  # else only the default partition
            out = _UNAVAILABLE.search(state)
            found[name] = f"Slurm has the node as {state} ({reason})" if out else None
    if not found:
        raise AgentError("Slurm lists no such node. Check `partition` and `nodelist` against `sinfo`")
    return found


def known_probe(host: str, settings: SlurmSettings) -> Probe | None:
    """The probe of the compute node that this host got last time."""
    with contextlib.suppress(OSError, ValueError), open(probe_cache(host, settings)) as file:
        return Probe.parse(json.load(file))
    return None


def await_probe(name: str, host: str, settings: SlurmSettings, wait: float) -> ProbeReply:
    """Sends a short job to look at a compute node. Ask again until there is a `probe`.

    It is exclusive like the real job, which otherwise would be given other CPUs and cards.
    """
    folder = JobFolder(name)
    os.makedirs(folder.path, exist_ok=True)
    deadline = time.monotonic() + wait
    try:
        slurm_queue.submit_once(folder, "cluster.slurm", settings.replace(time="5"), nodes=1)
        while True:
            state = slurm_queue.state_of(folder)
            if os.path.exists(folder.at("probe.json")):
                os.replace(folder.at("probe.json"), probe_cache(host, settings))
                remove_tree(folder.path)
                return ProbeReply(known_probe(host, settings))
            if state.final:
                raise AgentError(_ending(folder, state)[1])
            if time.monotonic() > deadline:
                return ProbeReply(None, _describe(state), _is_held_back(state))
            time.sleep(_PAUSE_SECONDS)
    except AgentError:
        remove_tree(folder.path)
        raise


def start(name: str, job: Job) -> None:
    assert job.slurm
    folder = control.existing(name)
    if is_missing(folder.job):
        write_record(folder.job, job)
    if not folder.cancel_reason():
        try:
            slurm_queue.submit_once(folder, "cluster.allocation", job.slurm, job.nodes)
        except AgentError:
            os.unlink(folder.job)  # never started, so `orch clean` may take the folder
            raise


def may_have_started(name: str) -> bool:
    return not is_missing(control.existing(name).at("submitting"))


def follow(name: str, offset: int, wait: float) -> FollowReply:
    folder = control.existing(name)
    deadline = time.monotonic() + wait
    while True:
        # Asked first: a job that is over now has written all it ever will.
        try:
            state = slurm_queue.state_of(folder) if may_have_started(name) else State("CANCELLED")
        except AgentError as error:  # what the journal holds can be had without Slurm
            if not journal.read(folder.journal, offset)[0]:
                raise
            state = State("UNSEEN", str(error))
        records, after = journal.read(folder.journal, offset)
        if records:
            return FollowReply(records, after, over=journal.is_end(records[-1]))
        if state.final:
            status, cause = _ending(folder, state)
            return FollowReply([], after, over=True, death=cause, death_status=status)
        if time.monotonic() > deadline:
            if not after:
                _leave_queue_if_due(folder, state)
            waiting = not after or state.name == "SUSPENDED"
            return FollowReply([], after, over=False, state=_describe(state) if waiting else None)
        time.sleep(_PAUSE_SECONDS)


def cancel(name: str, reason: str, force: bool) -> str | None:
    """Tells the job to stop, and says where it stands; None once it has ended. Slurm brings its own force."""
    folder = JobFolder(name)
    if not is_missing(folder.path) and is_missing(folder.at("submitting")):
        folder.ask_to_stop(reason)
        if is_missing(folder.at("submitting")):  # and now it will not be submitted
            return None
    refusal = _ask_to_stop(folder, reason)
    if is_missing(folder.path):
        state = slurm_queue.state_by_name(folder)
    elif journal.has_ended(folder.journal):
        return None
    else:
        state = slurm_queue.state_of(folder)
    return None if state.final else "; ".join(filter(None, [f"it is {_describe(state)}", refusal]))


def _ask_to_stop(folder: JobFolder, reason: str) -> str | None:
    """Asks both the job and Slurm, as either may not hear. Says why Slurm did not."""
    folder.ask_to_stop(reason)
    try:
        slurm_queue.cancel(folder)
    except ToolFailed as error:
        return f"scancel failed: {error}"
    return None


def _leave_queue_if_due(folder: JobFolder, state: State) -> None:
    wait, since = folder.read_job().wait, os.path.getmtime(folder.job)
    if reason := folder.cancel_reason():
        if state.name == "PENDING":  # scancel failed, or came before a slow submission had arrived
            _ask_to_stop(folder, reason)
    elif _is_held_back(state) and wait is not None and time.time() > since + wait:
        with contextlib.suppress(OSError):
            open(folder.at("too-long"), "wb").close()
        _ask_to_stop(folder, f"still {_describe(state)} after {wait:g} s. Allow more with --wait")


def _is_held_back(state: State) -> bool:
    """Whether the scheduler keeps the job waiting. The reason is "None" until it has looked at the job."""
    return state.name == "PENDING" and state.reason != "None"


def _describe(state: State) -> str:
    if state.name == "UNSEEN":
        return f"waiting for Slurm ({state.reason})"
    text = f"{'queued' if state.name == 'PENDING' else state.name.lower()} as Slurm job {state.number}"
    return f"{text} ({state.reason})" if _is_held_back(state) else text


def _ending(folder: JobFolder, state: State) -> tuple[EarlyStatus, str]:
    """The status of the cells that a finished Slurm job cut short, and the cause."""
    if reason := folder.cancel_reason():
        return "busy" if os.path.exists(folder.at("too-long")) else "cancelled", reason
    output = folder.read_log(1 << 16)
    for name, (status, sign, cause) in _ENDINGS.items():
        if state.name == name or (state.name in _VAGUE and re.search(sign, output or "")):
            return status, cause
    if output is not None:
        words = folder.log_tail() or "the agent was killed"
        return "failed", f"the Slurm job ended early, as {state.name}: {words}"
    if state.name != "UNKNOWN":
        advice = f"The compute nodes must see {home.workdir()}; choose a shared `workdir:`"
        return "failed", f"the Slurm job ended as {state.name} and wrote nothing. {advice}"
    if os.path.exists(folder.at("submitted")):
        return "failed", "the job left Slurm's queue without having run, and Slurm no longer knows why"
    return "failed", "Slurm did not answer the submission, and the job never showed in its queue. Try again"


def probe_cache(host: str, settings: SlurmSettings) -> str:
    key = [host, settings.partition, settings.nodelist, settings.gpus, settings.options, settings.setup]
    return slurm_queue.cache_path("probe", json.dumps(key))


def main() -> None:
    """The job that await_probe sends."""
    from ..hardware.probe import collect

    write_record(JobFolder(sys.argv[1]).at("probe.json"), collect())
