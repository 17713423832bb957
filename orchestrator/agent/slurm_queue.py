"""Talking to Slurm from a login node. Our jobs are known by their names, which are unique."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shlex
import sys
from typing import Any, NamedTuple

from . import home
from .errors import AgentError
from .folder import JobFolder
from .runtimes.tools import ToolFailed, run

POLL_SECONDS = 10
_LOST_REPLY_SECONDS = 90  # how long a job whose submission got no reply may take to show
_SILENCE_SECONDS = 1800
_NO_REPLY = ("timed out", "gave no answer", "zero bytes", "connection reset", "unexpected message")
_FINAL = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT UNKNOWN"


class State(NamedTuple):
    name: str
    reason: str = ""
    number: str = "?"

    @property
    def final(self) -> bool:
        return self.name in _FINAL.split()


def job_name(folder: JobFolder) -> str:
    return f"orch-{folder.name}"


def submit_once(folder: JobFolder, module: str, settings: dict[str, Any], options: list[str]) -> None:
    """The intent is written first, so a submission whose reply was lost is looked for, not repeated."""
    try:
        os.close(os.open(folder.at("submitting"), os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return
    ours = [
        f"--{key}={settings[key]}" for key in ("partition", "account", "nodelist", "time") if settings[key]
    ]
    ours += [f"--gres=gpu:{settings['gpus']}"] if settings["gpus"] else []
    theirs = [word for option in settings["options"] for word in shlex.split(option)]
    fixed = [f"--job-name={job_name(folder)}", f"--chdir={folder.path}", "--output=agent.log", "--no-requeue"]
    try:
        home.write_atomically(folder.at("batch.sh"), _script(folder, module, settings["setup"]).encode())
        number = run(["sbatch", "--parsable", *ours, *options, *theirs, *fixed, folder.at("batch.sh")], 120)
    except ToolFailed as error:
        if any(sign in str(error).lower() for sign in _NO_REPLY):
            return
        os.unlink(folder.at("submitting"))
        raise AgentError(f"Slurm rejected the job: {error}. Check the host's `slurm:` settings") from None
    home.write_atomically(folder.at("submitted"), number.strip().split(";")[0].encode())


def _script(folder: JobFolder, module: str, setup: list[str]) -> str:
    command = shlex.join(home.command_for(module, folder.name)[1:])
    lines = [
        "#!/bin/bash -l" if setup else "#!/bin/sh",  # `module` exists only in a login shell
        "set -e",
        *setup,
        "umask 077",
        f"python={shlex.quote(sys.executable)}",
        '[ -x "$python" ] || python=python3',
        f'exec "$python" {command}',
    ]
    return "\n".join(lines) + "\n"


def state_of(folder: JobFolder) -> State:
    listing = _listing()
    if listing["error"]:  # "cannot tell" is not "gone"
        if listing["at"] > listing["failing_since"] + _SILENCE_SECONDS:
            raise AgentError(f"Slurm has not answered for half an hour: {listing['error']}")
        return State("PENDING", f"squeue failed: {listing['error']}")
    if found := listing["jobs"].get(job_name(folder)):
        return State(*found)
    confirmed = os.path.exists(folder.at("submitted"))
    since = os.path.getmtime(folder.at("submitted" if confirmed else "submitting"))
    if listing["at"] < since + (1 if confirmed else _LOST_REPLY_SECONDS):
        return State("PENDING", "just submitted")
    with contextlib.suppress(ToolFailed, IndexError):  # it left the queue a while ago
        asked = ["--name", job_name(folder), "--starttime=now-30days", "--format=State"]
        state = State(run(["sacct", "--noheader", "--allocations", "--parsable2", *asked]).split()[0])
        if state.final:
            return state
    return State("UNKNOWN")


def _listing() -> dict[str, Any]:
    """One query serves every agent of this account. Its time is the file system's, as the others are."""
    path = os.path.join(home.workdir(), "slurm", "queue.json")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + ".lock", "wb") as lock:
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        os.utime(lock.name)
        now = os.path.getmtime(lock.name)
        listing: dict[str, Any] = {"jobs": {}, "error": None, "at": now, "failing_since": now}
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            before, age = json.load(file), now - os.path.getmtime(path)
            if 0 <= age < POLL_SECONDS:
                return before
            if before["error"] and age < 10 * POLL_SECONDS:
                listing["failing_since"] = before["failing_since"]
        try:
            rows = run(
                ["squeue", "--noheader", "--states=all", f"--user={os.getuid()}", "--format=%j|%T|%r|%i"]
            )
            fields = (row.split("|") for row in rows.splitlines() if row.startswith("orch-"))
            listing["jobs"] = {row[0]: row[1:] for row in fields if len(row) == 4}
        except ToolFailed as error:
            listing["error"] = str(error)
        home.write_atomically(path, json.dumps(listing).encode())
    return listing
