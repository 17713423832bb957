"""What the hosts' threads share: work done once for all, and the controller's uplink."""

import secrets
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from ..agent.errors import AgentError
from ..agent.lock import Holder, Share
from ..errors import HostError
from ..text import file_size
from .controller import NAME, Controller
from .environment import Progress
from .waiting import POLL_SECONDS, Waiter

T = TypeVar("T")
HOSTS_AT_ONCE = 4  # more would only split the same uplink, and all would finish late


class Shared:
    def __init__(self, run: str | None = None) -> None:
        self.controller = Controller(run or secrets.token_hex(8))
        self.uplink = threading.BoundedSemaphore(HOSTS_AT_ONCE)
        self._results: dict[Hashable, Future[Any]] = {}

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Does `work` once for each key. Later callers get the first one's result or error."""
        mine: Future[T] = Future()
        result = self._results.setdefault(key, mine)
        if result is mine:
            _settle(mine, work)
        return result.result()

    def heavy_once(self, key: Hashable, work: Callable[[], T], waiter: Waiter) -> T:
        """As `once`, while no benchmark runs on the controller's machine.

        The work has a thread of its own, so a host that gives up or is stopped takes nothing from the rest.
        """
        mine: Future[T] = Future()

        def work_alone(share: Share) -> T:
            with self.controller.working(share):
                return work()

        def start() -> tuple[str, Holder] | None:
            if key in self._results:
                return None
            if isinstance(share := self.controller.try_to_share(), Holder):
                return NAME, share
            if self._results.setdefault(key, mine) is mine:
                threading.Thread(target=_settle, args=(mine, partial(work_alone, share)), daemon=True).start()
            else:
                share.close()
            return None

        waiter.until_free(self.controller.run, start)
        result: Future[T] = self._results[key]
        while not wait([result], POLL_SECONDS).done:
            waiter.check()
        return result.result()


def _settle(result: Future[T], work: Callable[[], T]) -> None:
    try:
        result.set_result(work())
    except (AgentError, OSError) as error:
        failure = HostError(f"on the controller, {error}")
        failure.__cause__ = error
        result.set_exception(failure)
    except BaseException as error:
        result.set_exception(error)


class Meter:
    """Counts the bytes sent, and reports progress about ten times."""

    def __init__(self, what: str, expected: int, progress: Progress) -> None:
        self.sent = 0
        self._what, self._progress = what, progress
        self._step = self._next = max(expected // 10, 20 * 10**6)

    def count(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            yield chunk
            self.sent += len(chunk)
            if self.sent >= self._next:
                self._next += self._step
                self._progress(f"shipping {self._what}: {file_size(self.sent)} sent")
