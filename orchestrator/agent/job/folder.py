"""The layout of one job's folder on a host."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time

from ..files import write_atomically
from ..home import workdir
from ..protocol.job import Job
from ..protocol.record import Record

HEARTBEAT_SECONDS = 2


def runs_folder() -> str:
    return os.path.join(workdir(), "runs")


def write_record(path: str, record: Record) -> None:
    write_atomically(path, json.dumps(record.to_json()).encode())


class JobFolder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.path = os.path.join(runs_folder(), name)
        self.job = self.at("job.json")
        self.journal = self.at("journal")
        self.cancel = self.at("cancel")  # its presence asks the job to stop
        self.alive = self.at("alive")  # locked for as long as any process of the job lives
        self.log = self.at("agent.log")
        self.meeting = self.at("meeting.json")  # there while the leader waits for its followers

    def at(self, *parts: str) -> str:
        return os.path.join(self.path, *parts)

    def files(self, workload_key: str) -> str:
        return self.at("files", workload_key)

    def scratch(self, cell_id: int, rank: int) -> str:
        return self.at("trials", f"{cell_id}-{rank}")  # a cluster's nodes share the folder

    def container(self, cell_id: int) -> str:
        return f"orch-{self.name}-{cell_id}"

    def read_job(self) -> Job:
        with open(self.job) as file:
            return Job.load(file.read())

    def cancel_reason(self) -> str | None:
        with contextlib.suppress(FileNotFoundError), open(self.cancel) as file:
            return file.read() or "cancelled"
        return None

    def read_log(self, last_bytes: int) -> str | None:
        """The end of what the agent and Slurm printed. None if there is no log."""
        with contextlib.suppress(OSError), open(self.log, "rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - last_bytes))
            return log.read().decode(errors="replace")
        return None

    def log_tail(self) -> str:
        """The log's last lines as one. The agent prints nothing unless it crashes."""
        return " / ".join((self.read_log(1000) or "").strip().splitlines()[-3:])

    def lock(self, mode: int) -> int | None:
        """A descriptor that holds the `alive` lock, or None if another holds it."""
        descriptor = os.open(self.alive, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def beat(self) -> None:
        """Touches the `alive` file for ever, which shows that the agent has not hung."""
        while True:
            with contextlib.suppress(OSError):
                os.utime(self.alive)
            time.sleep(HEARTBEAT_SECONDS)

    def is_alive(self) -> bool:
        descriptor = self.lock(fcntl.LOCK_SH)
        if descriptor is not None:
            os.close(descriptor)
        return descriptor is None
