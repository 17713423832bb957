"""Nested timeouts for a thread's calls to a provider. Every request and every sleep obeys them."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .provider import ProviderError

GRACE_SECONDS = 5  # after an interrupt, a provider in good health still gets to answer
_TICK = 0.1


class TimedOut(ProviderError):
    """A limit ended the wait. A request that was on its way may still take effect."""


@dataclass
class _Limit:
    end: float
    reason: str
    interrupted: Callable[[], object]

    def check(self) -> None:
        now = time.monotonic()
        if self.end > now + GRACE_SECONDS and self.interrupted():
            self.end, self.reason = now + GRACE_SECONDS, "orch was told to stop waiting for the provider"
        if now >= self.end:
            raise TimedOut(self.reason)


_limits: ContextVar[tuple[_Limit, ...]] = ContextVar("limits", default=())


@contextmanager
def limited(seconds: float = math.inf, interrupted: Callable[[], object] = bool) -> Iterator[None]:
    """Waits inside raise TimedOut after `seconds`, or soon after `interrupted` turns true. Limits nest."""
    limit = _Limit(time.monotonic() + seconds, f"the provider took more than {seconds:.0f} s", interrupted)
    token = _limits.set((*_limits.get(), limit))
    try:
        yield
    finally:
        _limits.reset(token)


def check() -> None:
    for limit in _limits.get():
        limit.check()


def wait(done: threading.Event, seconds: float) -> bool:
    """Whether `done` was set within that time."""
    end = time.monotonic() + seconds
    while True:
        check()
        left = end - time.monotonic()
        if done.wait(min(left, _TICK)) or left <= _TICK:
            return done.is_set()


def sleep(seconds: float) -> None:
    wait(threading.Event(), seconds)
