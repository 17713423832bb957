"""Talking to Slurm from a login node. Our jobs are known by their names, which are unique."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import shlex
import shutil
import sys
import time
from typing import NamedTuple

from .. import home
from ..errors import AgentError
from ..files import write_atomically
from ..job.folder import JobFolder, write_record
from ..lock import sha256
from ..protocol.job import SlurmSettings
from ..protocol.record import Record
from ..tools import ToolFailed, ToolHung, output_of

POLL_SECONDS = 10
_EAGER_SECONDS = 2  # just after a job was submitted or cancelled, when its state is about to change
_LOST_REPLY_SECONDS = 90  # how long a job whose submission got no reply may take to show
_SILENCE_SECONDS = 1800
_NO_REPLY = ("timed out", "zero bytes", "connection reset", "unexpected message")  # in sbatch's own words
_FINAL = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT UNKNOWN"
_PASSED_ON = ("partition", "account", "nodelist", "time")  # settings that are sbatch's own options
# With these there would be no job, or several, or one where we do not look.
_UNSUPPORTED = re.compile(r"--(array|clusters?|test-only|wait|wrap)(=|$)|-[aMW]")


class State(NamedTuple):
    """A job's state: Slurm's own, or our UNSEEN (cannot tell yet) and UNKNOWN (over, and forgotten)."""

    name: str
    reason: str = ""
    number: str = "?"

    @property
    def final(self) -> bool:
        return self.name in _FINAL.split()


class Listing(Record):
    """One answer of squeue. Its times are the file system's, like those that they are compared with."""

    at: float
    failing_since: float
    jobs: dict[str, list[str]] = {}  # the fields of a State, by job name
    error: str | None = None


def ask(*argv: str, timeout: float = 60) -> str:
    """Runs a Slurm client without the variables that would filter or reshape its answer."""
    if not shutil.which(argv[0]):
        raise ToolFailed(f"{argv[0]} is not on PATH. Name a login node, or give the host a PATH in `env:`")
    unwanted = "SQUEUE_|SCANCEL_|SINFO_|SACCT_|SBATCH_(ARRAY_INX|WAIT)$"
    if "SLURM_JOB_ID" in os.environ:  # orch is in a job itself, whose shape ours must not inherit
        unwanted += "|SLURM_(?!CONF|CLUSTERS|JWT)"
    return output_of(argv, timeout, {k: v for k, v in os.environ.items() if not re.match(unwanted, k)})


def job_name(folder: JobFolder) -> str:
    return f"orch-{folder.name}"


def submit_once(folder: JobFolder, module: str, settings: SlurmSettings, nodes: int) -> None:
    """Submits a job. The intent is written first, so one whose reply was lost is looked for, not repeated."""
    options = _options(folder, settings, nodes)
    try:
        os.close(os.open(folder.at("submitting"), os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    try:
        write_atomically(folder.at("batch.sh"), _script(folder, module, settings.setup).encode())
        number = ask("sbatch", *options, folder.at("batch.sh"), timeout=120)
    except ToolFailed as error:
        if isinstance(error, ToolHung) or any(sign in str(error).lower() for sign in _NO_REPLY):
            os.utime(folder.at("submitting"))
            return
        os.unlink(folder.at("submitting"))
        if not shutil.which("sbatch"):
            raise
        raise AgentError(f"Slurm rejected the job: {error}. Check the host's `slurm:` settings") from None
    write_atomically(folder.at("submitted"), number.encode())


def cancel(folder: JobFolder) -> None:
    ask("scancel", f"--user={os.getuid()}", f"--name={job_name(folder)}", timeout=50)


def _options(folder: JobFolder, settings: SlurmSettings, nodes: int) -> list[str]:
    """The options for sbatch. Of two that disagree, it takes the later."""
    try:
        theirs = [word for option in settings.options for word in shlex.split(option)]
    except ValueError as error:
        raise AgentError(f"`options` under `slurm:` cannot be split into words: {error}") from None
    for word in filter(_UNSUPPORTED.match, theirs):
        raise AgentError(f"orch could not follow a job submitted with {word}. Take it out of `options`")
    named = [f"--{key}={value}" for key, value in vars(settings).items() if value and key in _PASSED_ON]
    named += [f"--gres=gpu:{settings.gpus}"] if settings.gpus else []
    if not any(re.match(r"--mem(-per-\w+)?(=|$)", word) for word in theirs):
        named.append("--mem=0")  # --exclusive gives every CPU, but not all memory
    fixed = ["--parsable", "--exclusive", "--no-requeue", "--output=agent.log", "--error=agent.log"]
    fixed += [f"--job-name={job_name(folder)}", f"--chdir={folder.path}"]
    fixed += [] if settings.nodelist else [f"--nodes={nodes}"]
    return ["--export=ALL", *named, *theirs, *fixed]


def _script(folder: JobFolder, module: str, setup: list[str]) -> str:
    command = shlex.join(home.command_for(module, folder.name)[1:])
    lines = ["#!/bin/sh"]
    if setup:
        lines = [
            "#!/bin/bash -l",  # `module` exists only in a login shell, whose profile may reset PATH
            f'PATH={shlex.quote(os.environ.get("PATH", os.defpath))}:"$PATH"',
            "trap 'echo \"a line of setup failed: $BASH_COMMAND\"; exit 1' ERR",
            *setup,
            "trap - ERR",
        ]
    lines += [
        "umask 077",
        f"export {home.WORKDIR_VARIABLE}={shlex.quote(home.workdir())}",
        f"python={shlex.quote(sys.executable)}",
        '[ -x "$python" ] || python=python3',
        f'exec "$python" {command}',
    ]
    return "\n".join(lines) + "\n"


def state_of(folder: JobFolder) -> State:
    # Listing the folder also makes NFS notice the files that a compute node has added.
    confirmed = "submitted" in os.listdir(folder.path)
    since = os.path.getmtime(folder.at("submitted" if confirmed else "submitting"))
    try:
        listing = _listing(os.path.getmtime(folder.cancel) if os.path.exists(folder.cancel) else since)
    except OSError:  # the cache cannot be written
        time.sleep(_EAGER_SECONDS)
        listing = _ask_queue(Listing(at=time.time(), failing_since=time.time()))
    if listing.error:  # "cannot tell" is not "gone"
        if listing.at > listing.failing_since + _SILENCE_SECONDS:
            raise AgentError(f"Slurm has not answered for half an hour: {listing.error}")
        return State("UNSEEN", f"squeue failed: {listing.error}")
    if found := listing.jobs.get(job_name(folder)):
        return State(*found)
    if listing.at < since + (1 if confirmed else _LOST_REPLY_SECONDS):
        return State("UNSEEN", "just submitted" if confirmed else "it did not answer the submission")
    with contextlib.suppress(ToolFailed, IndexError):  # it left the queue a while ago
        asked = [f"--name={job_name(folder)}", "--starttime=now-30days", "--format=State"]
        state = State(ask("sacct", "--noheader", "--allocations", "--parsable2", *asked).split()[0])
        if state.final:
            return state
    return State("UNKNOWN")


def state_by_name(folder: JobFolder) -> State:
    """The state of a job whose folder is gone."""
    listing = _ask_queue(Listing(at=0, failing_since=0))
    if listing.error:
        return State("UNSEEN", f"squeue failed: {listing.error}")
    return State(*listing.jobs.get(job_name(folder), ["UNKNOWN"]))


def cache_path(kind: str, key: str) -> str:
    folder = os.path.join(home.workdir(), "slurm")
    os.makedirs(folder, exist_ok=True)
    return os.path.join(folder, f"{kind}-{sha256(key.encode())[:16]}.json")


def _listing(last_request: float) -> Listing:
    """The queue, cached so that one query serves every agent of this account."""
    # Clusters may share a home folder.
    cluster = repr([os.uname().nodename, os.environ.get("SLURM_CONF"), os.environ.get("SLURM_CLUSTERS")])
    path = cache_path("queue", cluster)
    with open(path + ".lock", "wb") as lock:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        os.utime(lock.name)
        now = os.path.getmtime(lock.name)
        listing = Listing(at=now, failing_since=now)
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            before, age = Listing.parse(json.load(file)), now - os.path.getmtime(path)
            if 0 <= age < (_EAGER_SECONDS if now < last_request + POLL_SECONDS else POLL_SECONDS):
                return before
            if before.error and age < 10 * POLL_SECONDS:
                listing.failing_since = before.failing_since
        write_record(path, _ask_queue(listing))
    return listing


def _ask_queue(listing: Listing) -> Listing:
    try:
        asked = ["--all", "--states=all", f"--user={os.getuid()}"]  # --all: hidden partitions too
        rows = ask("squeue", "--noheader", *asked, "--format=%j|%T|%r|%i").splitlines()
        fields = (row.split("|") for row in rows if row.startswith("orch-"))
        listing.jobs = {row[0]: row[1:] for row in fields if len(row) == 4}
    except ToolFailed as error:
        listing.error = str(error)
    return listing
