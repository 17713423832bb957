"""Working on many hosts at once, within the limit on open files."""

import contextlib
import queue
import resource
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from ..errors import OrchError
from ..inventory import Host
from ..transport import Connector
from .link import Link, connect

T = TypeVar("T")

_FILES_PER_LINK = 4
_FILES_KEPT_FREE = 128
_MAX_LINKS = 256


class Slots:
    """Bounds the links that are open at one time. Whoever waited longest goes first."""

    def __init__(self, count: int | None = None) -> None:
        self._free = threading.Semaphore(count or _affordable_links())
        self._waiting: set[object] = set()

    @property
    def wanted(self) -> bool:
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
    work: Callable[[Link, Host], T],
    store_folder: Path | None = None,
) -> dict[str, T | OrchError]:
    """What `work` gave on each host, or why it could not. With a store, `instance:` hosts are looked up."""
    hosts, slots = list(hosts), Slots()
    answers: queue.SimpleQueue[tuple[str, T | Exception]] = queue.SimpleQueue()

    def attend(host: Host) -> None:
        try:
            with slots.taken():
                reached, options = (
                    _look_up(host, connector, store_folder) if store_folder and host.rent else (host, None)
                )
                with connect(connector, reached, options) as link:
                    answer: T | Exception = work(link, reached)
        except Exception as error:
            answer = error
        answers.put((host.name, answer))

    found: dict[str, T | OrchError] = {}
    with Connector(ssh_config) as connector:
        for host in hosts:  # daemons, so that Ctrl-C does not wait for a silent host
            threading.Thread(target=attend, args=(host,), daemon=True).start()
        for name, answer in (answers.get() for _ in hosts):
            found[name] = as_orch_error(answer) if isinstance(answer, Exception) else answer
    return {host.name: found[host.name] for host in hosts}


def _look_up(host: Host, connector: Connector, store_folder: Path) -> tuple[Host, dict[str, str] | None]:
    from ..providers.accounts import Accounts
    from ..providers.renting import borrow

    assert host.rent
    lease = borrow(Accounts()[host.rent.provider], host, connector, store_folder)
    return lease.host, lease.ssh_options


def as_orch_error(error: Exception) -> OrchError:
    """An answer that we did not foresee costs its host, not the whole fleet."""
    if isinstance(error, OrchError):
        return error
    if isinstance(error, OSError):
        return OrchError(f"on the controller: {error}")
    return OrchError(f"orch met an unexpected {type(error).__name__}: {error}. Please report this")


def _affordable_links() -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_LINKS * _FILES_PER_LINK + _FILES_KEPT_FREE
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return _MAX_LINKS
    if soft < 1024:  # not higher: select() cannot watch such descriptors
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
            soft = 1024
    return max(2, (soft - _FILES_KEPT_FREE) // _FILES_PER_LINK)
