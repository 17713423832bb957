"""The controller's lease on this machine, under which it builds, pulls, loads and unpacks.

No benchmark runs during a lease. When the link ends the agent exits, and its reaper cleans up.
"""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time

from .. import server
from ..home import user_name
from ..lock import Holder, MachineLock
from ..reaper import Reaper

_held = contextlib.ExitStack()


def begin(run: str, host: str, silence: float) -> Holder | None:
    """Who is in the way, or None once the lease is held. It lapses if the link is silent for so long."""
    share = MachineLock().try_to_share(Holder(run, user_name(), os.getpid(), building=True, host=host))
    if isinstance(share, Holder):
        return share
    with contextlib.ExitStack() as stack:  # nobody would end a lease that failed to begin
        stack.callback(share.close)
        reaper = Reaper(share.descriptors)
        stack.enter_context(reaper.in_charge())
        stack.enter_context(share.passed_to(reaper.pid))
        over = threading.Event()
        stack.callback(over.set)
        threading.Thread(target=_watch_link, args=(over, silence), daemon=True).start()
        _held.push(stack.pop_all())
    return None


def end() -> None:
    _held.close()


def obstacle(run: str, host: str) -> Holder | None:
    """Who would be in the way of a lease."""
    return MachineLock().obstacle(Holder(run, building=True, host=host))


def _watch_link(over: threading.Event, silence: float) -> None:
    hang_up = select.poll()
    hang_up.register(server.requests.descriptor, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    while True:
        ended, since = hang_up.poll(500), server.requests.awaited_since
        if over.is_set():
            return
        if ended or (since is not None and time.monotonic() - since > silence):
            os._exit(1)  # which also stops the threads that unpack
