"""What the controller asks about a job. Each request is safe to repeat after a dropped link."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import time
from typing import IO, Any

from .. import home
from ..errors import AgentError
from ..files import remove_tree, write_atomically
from ..lock import boot_id
from . import journal, processes
from .folder import PULSE_SECONDS, JobFolder, runs_folder


def stage(name: str) -> None:
    """Makes the job's folder."""
    os.makedirs(JobFolder(name).path, exist_ok=True)


def stage_files(body: IO[bytes], name: str, files: str) -> None:
    """Unpacks one workload's files into the job's folder."""
    import tarfile

    target = JobFolder(name).files(files)
    remove_tree(target)
    with tarfile.open(fileobj=body, mode="r|") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(target)


def start(name: str, job: dict[str, Any]) -> None:
    """Starts it detached, unless it was ever started before."""
    folder = existing(name)
    if os.path.exists(folder.job):
        return
    while (alive := folder.lock(fcntl.LOCK_EX)) is None:
        if os.path.exists(folder.job):
            return
        time.sleep(0.02)  # somebody else is starting it, or looking
    try:
        if not os.path.exists(folder.job):
            write_atomically(folder.job, json.dumps(job).encode())
            with open(folder.log, "ab") as log:
                command = home.command_for(
                    "cluster.follower" if job["rank"] else "job.runner", name, str(alive)
                )
                subprocess.Popen(command, stdout=log, stderr=log, pass_fds=[alive], start_new_session=True)
    finally:
        os.close(alive)


def meeting(name: str) -> dict[str, Any] | None:
    """Where a group's leader waits for the others. None if it no longer does."""
    folder = existing(name)
    while folder.is_alive():
        opened = any(record["kind"] == "state" for record in journal.read(folder.journal, 0)[0])
        with contextlib.suppress(FileNotFoundError), open(folder.meeting) as file:
            return json.load(file)
        if opened:
            break
        time.sleep(0.05)
    return None


def follow(name: str, offset: int, wait: float) -> dict[str, Any]:
    """The records from this offset on, waiting a while for some. `over` once nothing more can come."""
    folder = existing(name)
    deadline, pause = time.monotonic() + wait, 0.01
    while True:
        alive = folder.is_alive()  # asked first: a job that is dead now has written all it ever will
        records, after = journal.read(folder.journal, offset)
        if not alive and not journal.read(folder.journal, after)[0]:
            return {"records": records, "offset": after, "over": True, "death": _post_mortem(folder)}
        if records or time.monotonic() > deadline:
            if not records:
                _kill_if_hung(folder)
            return {"records": records, "offset": after, "over": False}
        time.sleep(pause)
        pause = min(0.25, pause * 1.5)


def cancel(name: str, reason: str) -> None:
    folder = JobFolder(name)
    if os.path.isdir(folder.path):
        try:
            write_atomically(folder.cancel, reason.encode())
        except OSError:  # on a full disk an empty file may still fit
            open(folder.cancel, "wb").close()


def discard(name: str) -> None:
    """Once the controller has stored it all."""
    folder = JobFolder(name)
    if os.path.isdir(folder.at("trials")) and os.listdir(folder.at("trials")):
        _remove_leftovers(folder)
    remove_tree(folder.path)


def finished_runs() -> list[str]:
    """Folders that hold nothing worth keeping: staged over a day ago and never started."""
    folders = map(JobFolder, os.listdir(runs_folder()) if os.path.isdir(runs_folder()) else [])
    old = time.time() - 86400
    return [f.path for f in folders if not os.path.exists(f.job) and os.path.getmtime(f.path) < old]


def existing(name: str) -> JobFolder:
    folder = JobFolder(name)
    if not os.path.isdir(folder.path):
        raise AgentError(f"the run's folder {folder.path} is gone. Keep `workdir:` on a disk that lasts")
    return folder


def _kill_if_hung(folder: JobFolder) -> None:
    """An agent without a pulse for longer than any of its trials may take."""
    pulse = os.path.getmtime(folder.alive)
    silence = time.time() - pulse - 5 * PULSE_SECONDS
    if silence < 0 or silence < max(cell["timeout"] for turn in folder.read_job()["turns"] for cell in turn):
        return
    time.sleep(2 * PULSE_SECONDS)  # the host may just have woken from sleep, or set its clock
    agent = journal.ends(folder.journal)[0].get("pid")
    if agent and os.path.getmtime(folder.alive) == pulse and processes.has_argument(agent, folder.name):
        with open(folder.log, "a") as log:
            log.write("it stopped responding, and was killed\n")
        os.kill(agent, signal.SIGKILL)


def _post_mortem(folder: JobFolder) -> str | None:
    """None if the job came to its end. Otherwise the cause, after removing what it left running."""
    first, last = journal.ends(folder.journal)
    if last.get("kind") == "end":
        return None
    _remove_leftovers(folder)
    if first.get("boot", boot_id()) != boot_id():
        return "the host restarted during the run"
    if words := folder.last_words():
        return f"the agent ended early: {words}"
    return (
        "the agent was killed: by a person, for lack of memory, or at logout "
        "(`loginctl enable-linger` prevents that)"
    )


def _remove_leftovers(folder: JobFolder) -> None:
    from .execution import remove_leftovers

    job = folder.read_job()
    for cell in (cell for turn in job["turns"] for cell in turn):
        scratch = folder.scratch(cell["id"], job["rank"])
        if os.path.isdir(scratch):
            remove_leftovers(cell["environment"]["runtime"], folder.container(cell["id"]), scratch + os.sep)
