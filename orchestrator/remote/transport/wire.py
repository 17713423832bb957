"""The byte stream under an SSH connection: a TCP socket, a ProxyCommand or a jump host's channel."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

from ...errors import Unreachable
from .base import printable
from .local import Child
from .pacing import NoAnswer, TurnedAway
from .settings import Settings
from .watchdog import Watchdog

# paramiko would wake ten times a second to see if it was closed. Closing a wire wakes it instead.
_IDLE_SECONDS = 10


class Wire:
    """As much of a socket as paramiko needs. `close` never blocks, and wakes whoever waits on it."""

    def __init__(self, stream: Any, hang_up: Callable[[], None], last_words: Callable[[], str] = str) -> None:
        self._stream, self._hang_up, self._last_words = stream, hang_up, last_words
        self._buffer, self._offset = b"", 0
        self._closed = False  # paramiko reads this name
        self.heard_at = time.monotonic()
        stream.settimeout(_IDLE_SECONDS)

    def await_greeting(self, where: str) -> None:
        """Wait until an SSH server has spoken, without taking its words."""
        while not self._buffer.startswith(b"SSH-") and b"\nSSH-" not in self._buffer:
            try:
                data = self._stream.recv(4096)
            except TimeoutError:
                continue
            except OSError:
                data = b""
            self._buffer += data
            if not data or len(self._buffer) > 16384:
                raise self._no_greeting(where)

    def _no_greeting(self, where: str) -> Unreachable:
        said = printable(self._buffer[:200].decode(errors="replace"))
        if said and "MaxStartups" not in said and "Not allowed at this time" not in said:
            return Unreachable(f"{where} is not an SSH server; it said: {said}. Check `port`.")
        said = said or printable(self._last_words())
        return TurnedAway(f"{where} hung up before the login{said and ': '}{said}.")

    def recv(self, size: int) -> bytes:
        if self._offset == len(self._buffer):
            self._buffer, self._offset = self._stream.recv(65536), 0
            self.heard_at = time.monotonic()
        data = self._buffer[self._offset : self._offset + size]
        self._offset += len(data)
        return data

    def send(self, data: bytes) -> int:
        return self._stream.send(data)

    def settimeout(self, seconds: float) -> None:
        """Ignored; see _IDLE_SECONDS."""

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._hang_up()


def in_background(action: Callable[[], object]) -> None:
    def quietly() -> None:
        with contextlib.suppress(Exception):  # the link may be broken already
            action()

    threading.Thread(target=quietly, name="ssh-errand", daemon=True).start()


def look_up(settings: Settings) -> list[Any]:
    families = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
    family = families.get(settings.get("addressfamily") or "", socket.AF_UNSPEC)
    try:
        return socket.getaddrinfo(settings.hostname, settings.port, family, socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Unreachable(
            f"cannot resolve {settings.hostname}: {getattr(error, 'strerror', error)}. Check `address`.",
            transient=isinstance(error, OSError) and error.errno != socket.EAI_NONAME,
        ) from None


def over_tcp(addresses: list[Any], where: str, timeout: float, watchdog: Watchdog) -> Wire:
    """Each address gets a share of the time, so that a dead IPv6 route does not hide IPv4."""
    deadline = time.monotonic() + timeout
    failure: Unreachable = NoAnswer(where, timeout)
    for tried, (family, kind, _, _, address) in enumerate(addresses):
        try:
            return _connect(socket.socket(family, kind), address, deadline, len(addresses) - tried, watchdog)
        except TimeoutError:
            failure = NoAnswer(where, timeout)
        except OSError as error:
            failure = Unreachable(f"cannot connect to {where}: {error.strerror}.", transient=True)
    raise failure


def _connect(sock: socket.socket, address: Any, deadline: float, shares: int, watchdog: Watchdog) -> Wire:
    seconds = max((deadline - time.monotonic()) / shares, 0.01)
    try:
        sock.settimeout(seconds)
        with watchdog.limit(seconds + 1, lambda: _shut(sock)):  # rings early when orch is stopping
            sock.connect(address)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except OSError:
        sock.close()
        raise
    return Wire(sock, lambda: _shut(sock))


def _shut(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()


def over_command(command: str) -> Wire:
    env = os.environ | {"SSH_ASKPASS_REQUIRE": "never"}
    proxy = Child([os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"], env=env)

    def hang_up() -> None:
        _shut(proxy.socket)
        in_background(proxy.close)

    def last_words() -> str:
        proxy.exit_code(1)
        return proxy.stderr()

    return Wire(proxy.socket, hang_up, last_words)
