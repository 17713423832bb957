"""What the hosts' threads share: work done once for all, and the controller's uplink."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from ..agent.errors import AgentError
from ..errors import HostError
from ..text import file_size
from .environment import Progress

T = TypeVar("T")
HOSTS_AT_ONCE = 4  # more would only split the same uplink, and all would finish late


class Shared:
    def __init__(self) -> None:
        self.uplink = threading.BoundedSemaphore(HOSTS_AT_ONCE)
        self._results: dict[Hashable, Future[Any]] = {}

    def once(self, key: Hashable, work: Callable[[], T]) -> T:
        """Does `work` once for each key. Later callers get the first one's result or error."""
        mine: Future[T] = Future()
        result = self._results.setdefault(key, mine)
        if result is mine:
            try:
                mine.set_result(work())
            except (AgentError, OSError) as error:
                failure = HostError(f"on the controller, {error}")
                failure.__cause__ = error
                mine.set_exception(failure)
            except BaseException as error:
                mine.set_exception(error)
        return result.result()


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
