"""Finding and ending the processes that a trial started."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Callable, Iterator

_GIVE_UP_SECONDS = 10  # a process stuck in a driver cannot be killed


def adopt_orphans() -> None:
    """From now on a descendant that detaches itself becomes our child, where we can find it."""
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER


def children_linger() -> bool:
    """Whether we have children, not counting those that end a moment after their parent."""
    for _ in range(10):
        if not _has_children():
            return False
        time.sleep(0.02)
    return True


def kill_children() -> None:
    """Kills every descendant, given adopt_orphans: each death hands us the next generation."""
    _kill_until_gone(_children)


def kill_marked(variable: str, prefix: str) -> None:
    """Kills every process whose environment gives this variable a value that starts so."""
    mark = os.fsencode(f"\0{variable}={prefix}")
    _kill_until_gone(lambda: [pid for pid, environ in _each("environ") if mark in b"\0" + environ])


def kill_children_without(variable: str) -> None:
    """Kills adopted processes that cleared their environment. All that we start have this variable."""

    def strays() -> list[int]:
        living = {pid for pid, state in _children_by_state() if state != b"Z"}
        return [
            pid for pid, environ in _each("environ") if pid in living and variable.encode() not in environ
        ]

    _kill_until_gone(strays)


def has_argument(pid: int, word: str) -> bool:
    """Whether a process id still means the process that we have in mind."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return os.fsencode(word) in file.read().split(b"\0")
    return False


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, number)


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _children() -> list[int]:
    return [pid for pid, _ in _children_by_state()] if _has_children() else []


def _children_by_state() -> list[tuple[int, bytes]]:
    fields = ((pid, stat.rpartition(b")")[2].split()) for pid, stat in _each("stat"))
    return [(pid, stat[0]) for pid, stat in fields if stat[1:2] == [b"%d" % os.getpid()]]


def _kill_until_gone(find: Callable[[], list[int]]) -> None:
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    while (found := find()) and time.monotonic() < deadline:
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)


def _each(name: str) -> Iterator[tuple[int, bytes]]:
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
            yield int(pid), file.read()
