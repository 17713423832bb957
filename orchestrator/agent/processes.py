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


def kill_children() -> None:
    """With adopt_orphans, every descendant: each death hands us the next generation."""
    _kill_until_gone(_children)


def kill_marked(variable: str, prefix: str) -> None:
    """Every process whose environment gives this variable a value that starts so."""
    mark = os.fsencode(f"\0{variable}={prefix}")
    _kill_until_gone(lambda: [pid for pid, environ in _each("environ") if mark in b"\0" + environ])


def signal_group(leader: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(leader, number)


def _children() -> list[int]:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return []
    us = [b"%d" % os.getpid()]
    return [pid for pid, stat in _each("stat") if stat.rpartition(b")")[2].split()[1:2] == us]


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
