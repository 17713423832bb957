"""Picks a host's transport, and holds what connections share."""

import contextlib
import resource
import threading
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ...errors import BadInput, Unreachable
from ...inventory import Host
from .base import Transport
from .local import LocalTransport
from .openssh import OpensshTransport
from .pacing import Pacer
from .settings import Resolver
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .dialer import Dialer

_OPEN_FILES = 10240  # the most that macOS grants


class Connector:
    """One per command, safe to use from many threads. Closing it hangs up on every host."""

    def __init__(self, ssh_config: Path | None = None) -> None:
        if ssh_config is not None and str(ssh_config) != "none" and not Path(ssh_config).exists():
            raise BadInput(f"The ssh config {ssh_config} does not exist. Check --ssh-config.")
        self._resolver = Resolver(ssh_config)
        self._watchdog = Watchdog()
        self._pacer = Pacer(self._watchdog.stopped)
        self._lock = threading.Lock()
        self._dialer: Dialer | None = None
        self._open: weakref.WeakSet[Transport] = weakref.WeakSet()
        _allow_more_files()

    def connect(self, host: Host, extra_options: dict[str, str] | None = None) -> Transport:
        """`extra_options` are as for `ssh -o`. With `openssh` the login itself waits for `start`."""
        transport = LocalTransport() if host.local else self._over_ssh(host, extra_options or {})
        with self._lock:
            if not self._watchdog.stopped.is_set():
                self._open.add(transport)
                return transport
        transport.close()
        raise Unreachable("orch is stopping")

    def _over_ssh(self, host: Host, extra_options: dict[str, str]) -> Transport:
        if self._watchdog.stopped.is_set():
            raise Unreachable("orch is stopping")
        settings = self._resolver.host(host, extra_options)
        jumps = self._resolver.jumps(settings, host.connect_timeout)
        if host.transport == "openssh":
            return OpensshTransport(settings, jumps, host.connect_timeout, self._pacer)
        with self._lock:
            if self._dialer is None:
                from .dialer import Dialer  # fabric is slow to import

                self._dialer = Dialer(self._pacer, self._watchdog)
        return self._dialer.dial(settings, jumps, host.connect_timeout)

    def close(self) -> None:
        with self._lock:
            self._watchdog.stop()
            transports = list(self._open)
        for transport in transports:
            transport.close()
        if self._dialer:
            self._dialer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _allow_more_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
