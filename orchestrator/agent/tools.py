"""Runs a vendor's tool with a deadline. On a hung driver it cannot even be killed, so nobody waits."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from typing import NamedTuple

DEADLINE_S = 15.0  # without persistence mode, nvidia-smi takes about a second a card
MOST_BYTES = 4 << 20


class Output(NamedTuple):
    text: str  # stdout and stderr, as far as they came
    code: int | None  # None if it did not end in time

    @property
    def hung(self) -> bool:
        return self.code is None

    @property
    def first_line(self) -> str:
        return self.text.strip().split("\n", 1)[0][:200]


def start(argv: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "LC_ALL": "C"},
        start_new_session=True,  # no terminal to prompt on, and one group to kill
    )


def has_spoken(process: subprocess.Popen[bytes], timeout: float) -> bool:
    """Waits for output, or for its end, and leaves it to be read."""
    assert process.stdout
    return bool(select.select([process.stdout], [], [], max(timeout, 0))[0])


def read_some(process: subprocess.Popen[bytes], timeout: float) -> bytes | None:
    """What it wrote next: b"" at the end, None after silence."""
    assert process.stdout
    return os.read(process.stdout.fileno(), 65536) if has_spoken(process, timeout) else None


def kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def abandon(process: subprocess.Popen[bytes]) -> None:
    kill(process)
    assert process.stdout
    process.stdout.close()
    if process.poll() is None:
        threading.Thread(target=process.wait, daemon=True).start()


def run(argv: list[str], timeout: float | None = None) -> Output:
    try:
        process = start(argv)
    except OSError as error:
        return Output(f"{argv[0]}: {error.strerror}", 127)
    deadline = time.monotonic() + (timeout or DEADLINE_S)
    data, code = b"", None
    try:
        while len(data) < MOST_BYTES and time.monotonic() < deadline:
            chunk = read_some(process, deadline - time.monotonic())
            if not chunk:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    code = process.wait(max(deadline - time.monotonic(), 0))
                break
            data += chunk
    finally:
        abandon(process)
    return Output(data.decode("utf-8", "replace"), code)
