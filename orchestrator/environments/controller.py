"""Heavy work on the controller's own machine, which may be a host of this run or of another."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from ..agent.errors import AgentError
from ..agent.home import user_name
from ..agent.lock import Holder, MachineLock, Share
from ..agent.reaper import Reaper
from .waiting import CONTROLLER, POLL_SECONDS

NAME = CONTROLLER


class Controller:
    def __init__(self, run: str) -> None:
        self.run = run
        self._reapers: set[Reaper] = set()
        self._changing = threading.Lock()
        self._closed = False

    def try_to_share(self) -> Share | Holder:
        """A share in the machine lock, or who is in the way."""
        return MachineLock().try_to_share(Holder(self.run, user_name(), os.getpid(), building=True))

    @contextlib.contextmanager
    def working(self, share: Share | None = None) -> Iterator[None]:
        """Keeps benchmarks off this machine, and has what the block starts end with orch or with `close`."""
        while not share:
            if isinstance(found := self.try_to_share(), Share):
                share = found
            else:
                time.sleep(POLL_SECONDS)
        with contextlib.closing(share):
            with self._changing:
                if self._closed:
                    raise AgentError("the building was stopped")
                self._reapers.add(reaper := Reaper(share.descriptors))
            try:
                with reaper.in_charge(), share.passed_to(reaper.pid):
                    yield
            finally:
                with self._changing:
                    self._reapers.discard(reaper)

    def close(self) -> None:
        """Ends the work that is still going on."""
        with self._changing:
            self._closed = True
            reapers = list(self._reapers)
        for reaper in reapers:
            reaper.close()
