"""Paces logins so that sshd accepts them, and so that a dead host delays no other."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from ...errors import Unreachable
from .base import stopping

if TYPE_CHECKING:
    from .route import Route

T = TypeVar("T")

LOGINS_PER_SSHD = 8  # its default MaxStartups starts dropping at 10
LOGINS_PER_JUMP_HOST = 32  # these share one connection, whose master queues at most 64


class TurnedAway(Unreachable):
    """The server hung up before the login, as sshd does above MaxStartups."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, transient=True)


class NoAnswer(Unreachable):
    def __init__(self, where: str, timeout: float) -> None:
        reason = f"no answer from {where} in {timeout:g} s. If it is up but slow, raise `connect_timeout`."
        super().__init__(reason, transient=True)
        self.timeout = timeout


class Gate:
    """A first-come, first-served semaphore whose holders stop counting after `lease` seconds."""

    def __init__(self, width: int, lease: float = 1e6) -> None:
        self._width, self._lease = width, lease
        self._lock = threading.Lock()
        self._held: dict[threading.Event, float] = {}  # until when
        self._queue: deque[threading.Event] = deque()

    @contextmanager
    def enter(self) -> Iterator[None]:
        # Only the first in the queue is ever woken, so a thousand waiting cost nothing.
        turn = threading.Event()
        with self._lock:
            self._queue.append(turn)
        try:
            while (pause := self._admit(turn)) != 0:
                turn.wait(pause)
            yield
        finally:
            with self._lock:
                if self._held.pop(turn, None) is None and turn in self._queue:
                    self._queue.remove(turn)
                self._wake_first()

    def _admit(self, turn: threading.Event) -> float | None:
        """0 once admitted; else how long to wait before asking again."""
        with self._lock:
            turn.clear()
            if self._queue[0] is not turn:
                return None
            now = time.monotonic()
            self._held = {holder: until for holder, until in self._held.items() if until > now}
            if len(self._held) >= self._width:
                return min(self._held.values()) - now
            self._held[self._queue.popleft()] = now + self._lease
            self._wake_first()
            return 0

    def _wake_first(self) -> None:
        if self._queue:
            self._queue[0].set()


class _Server:
    def __init__(self) -> None:
        self.gate = Gate(LOGINS_PER_SSHD)
        self.answered_at = 0.0
        self.silence: tuple[float, NoAnswer] | None = None  # when it was last found dead


class Pacer:
    def __init__(self, stopped: threading.Event) -> None:
        self._stopped = stopped
        self._servers: dict[Hashable, _Server] = {}
        self._proxies: dict[Hashable, Gate] = {}

    def log_in(self, route: "Route", attempt: Callable[[], T]) -> T:
        """Run `attempt` in its turn, and again while it is turned away."""
        spent, pause, timeout, proxy = 0.0, 0.2, route.timeout, route.settings.proxy
        # A ProxyCommand may lead to an sshd.
        width = LOGINS_PER_JUMP_HOST if route.tunnel else LOGINS_PER_SSHD
        proxy_gate = self._proxies.setdefault(proxy, Gate(width, lease=1))
        while True:
            with self._turn(route.server, timeout), proxy_gate.enter() if proxy else nullcontext():
                if self._stopped.is_set():
                    raise stopping()
                started = time.monotonic()
                try:
                    return attempt()
                except TurnedAway:
                    wait = random.uniform(pause / 2, pause)
                    spent += time.monotonic() - started + wait
                    if spent >= timeout:
                        raise
            self._stopped.wait(wait)
            pause = min(pause * 2, 3)

    @contextmanager
    def _turn(self, key: Hashable, timeout: float) -> Iterator[None]:
        server = self._servers.setdefault(key, _Server())
        queued = time.monotonic()
        with server.gate.enter():
            # Many names may lead to one dead sshd; they need not each wait out the timeout in turn.
            if server.silence:
                found, error = server.silence
                if found > max(queued, server.answered_at) and error.timeout >= timeout:
                    raise Unreachable(str(error), transient=True)
            started = time.monotonic()
            try:
                yield
            except NoAnswer as error:
                if server.answered_at < started:
                    server.silence = time.monotonic(), error
                raise
            server.answered_at = time.monotonic()
