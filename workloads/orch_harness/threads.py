"""Threads that a library started, and which Python can neither see nor join."""

from __future__ import annotations

import time
from pathlib import Path

_TASKS = Path("/proc/self/task")
_LOOKS = 3  # in a row, as one thread may hand the GIL to another that was just seen asleep
_PAUSE_SECONDS, _MOST_SECONDS = 0.005, 5


def of_this_process() -> set[str]:
    """Empty on macOS, where only the pauses of `wait_until_asleep` help."""
    return {task.name for task in _TASKS.glob("*")}


def wait_until_asleep(threads: set[str]) -> None:
    """Leaves them the GIL and the core until none has work in hand."""
    quiet = 0
    for _ in range(round(_MOST_SECONDS / _PAUSE_SECONDS)):
        time.sleep(_PAUSE_SECONDS)
        quiet = 0 if any(map(_is_awake, threads)) else quiet + 1
        if quiet == _LOOKS:
            return


def _is_awake(thread: str) -> bool:
    try:
        return (_TASKS / thread / "stat").read_bytes().rpartition(b")")[2].split()[0] in (b"R", b"D")
    except OSError:  # it has ended
        return False
