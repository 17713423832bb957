"""Working on many hosts at once, within the limit on open files."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from ..errors import OrchError
from ..inventory import Host
from .client import Agent, connect
from .transport import Connector, raise_file_limit

T = TypeVar("T")
Locate = Callable[[Host, Connector], tuple[Host, dict[str, str] | None]]  # its address, and ssh options

_FILES_PER_LINK = 4
_FILES_KEPT_FREE = 128
_MAX_LINKS = 256


class Slots:
    """Bounds the links that are open at one time. Whoever waited longest goes first."""

    def __init__(self) -> None:
        affordable = (raise_file_limit() - _FILES_KEPT_FREE) // _FILES_PER_LINK
        self._free = threading.Semaphore(max(2, min(_MAX_LINKS, affordable)))
        self._waiting: set[object] = set()

    @property
    def wanted(self) -> bool:
        """Whether a host is waiting for a slot."""
        return bool(self._waiting)

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        if not self._free.acquire(blocking=False):
            self._waiting.add(ticket := object())
            self._free.acquire()
            self._waiting.discard(ticket)
        try:
            yield
        finally:
            self._free.release()


def visit(
    hosts: Iterable[Host],
    ssh_config: Path | None,
    work: Callable[[Agent, Host], T],
    locate: Locate = lambda host, connector: (host, None),
    launched: bool = False,
) -> dict[str, T | OrchError]:
    """Connect to every host at once and call `work`. Gives each host's result, or its error."""
    hosts, slots = list(hosts), Slots()
    answers: queue.SimpleQueue[tuple[str, T | Exception]] = queue.SimpleQueue()

    def visit_one(host: Host) -> None:
        try:
            with slots.taken():
                reached, options = locate(host, connector)
                with connect(connector, reached, options, launched) as agent:
                    answer: T | Exception = work(agent, reached)
        except Exception as error:
            answer = error
        answers.put((host.name, answer))

    found: dict[str, T | OrchError] = {}
    with Connector(ssh_config) as connector:
        for host in hosts:  # daemons, so that Ctrl-C does not wait for a silent host
            threading.Thread(target=visit_one, args=(host,), daemon=True).start()
        for name, answer in (answers.get() for _ in hosts):
            found[name] = as_orch_error(answer) if isinstance(answer, Exception) else answer
    return {host.name: found[host.name] for host in hosts}


def as_orch_error(error: Exception) -> OrchError:
    """Any exception as an OrchError, so that it fails one host and not the whole fleet."""
    if isinstance(error, OrchError):
        return error
    if isinstance(error, OSError):
        return OrchError(f"on the controller: {error}")
    return OrchError(f"orch met an unexpected {type(error).__name__}: {error}. Please report this")
