"""Opens `fabric` connections: directly, by a ProxyCommand, or through shared jump hosts."""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any, cast

import paramiko

from ...errors import Unreachable
from . import wire as wires
from .base import USE_OPENSSH, printable
from .channel import LINK_ERRORS, FabricTransport
from .identities import Keyring
from .login import Login
from .pacing import Gate, NoAnswer, Pacer, TurnedAway
from .settings import Settings
from .watchdog import Watchdog
from .wire import Wire

_UNSUPPORTED = {
    "bindaddress": "BindAddress",
    "bindinterface": "BindInterface",
    "proxyusefdpass": "ProxyUseFdpass",
    "revokedhostkeys": "RevokedHostKeys",
}


class Dialer:
    def __init__(self, pacer: Pacer, watchdog: Watchdog) -> None:
        self._pacer, self._watchdog = pacer, watchdog
        self._keyring = Keyring()
        self._jumps: dict[Settings, _Jump] = {}
        # Key exchanges share one interpreter: too many at once would all run out of time together.
        self._handshakes = Gate(32, lease=1)

    def dial(self, settings: Settings, jumps: list[Settings], timeout: float) -> FabricTransport:
        for keyword, spelled in _UNSUPPORTED.items():
            if settings.get(keyword) not in (None, "no"):
                raise Unreachable(f"the ssh config uses {spelled}, which paramiko lacks; {USE_OPENSSH}.")
        server, door, open_wire = self._route(settings, jumps, timeout)
        return self._pacer.log_in(server, door, timeout, lambda: self._attempt(settings, open_wire, timeout))

    def close(self) -> None:
        for jump in list(self._jumps.values()):
            jump.close()

    def _route(
        self, settings: Settings, jumps: list[Settings], timeout: float
    ) -> tuple[Hashable, Hashable, Callable[[], Wire]]:
        """Which sshd this is, the proxy before it, and how to open a wire to it."""
        if jumps:
            jump = self._jumps.setdefault(jumps[-1], _Jump(jumps[-1].alias))
            link = jump.link(lambda: self.dial(jumps[-1], jumps[:-1], timeout))
            return (jump, settings.where), None, lambda: _tunnel(link, settings, timeout)
        if proxy := settings.get("proxycommand"):
            command = settings.fill(proxy)
            return command, proxy, lambda: wires.over_command(command)
        addresses = wires.look_up(settings)
        server = frozenset(address[-1] for address in addresses)
        return server, None, lambda: wires.over_tcp(addresses, settings.where, timeout, self._watchdog)

    def _attempt(self, settings: Settings, open_wire: Callable[[], Wire], timeout: float) -> FabricTransport:
        started = time.monotonic()
        wire = open_wire()
        with self._step(wire, settings, timeout - (time.monotonic() - started), timeout):
            wire.await_greeting(settings.where)
        left = timeout - (time.monotonic() - started)
        # Only a host that has answered takes a place here, and its wait for one is not held against it.
        with self._handshakes.enter(), self._step(wire, settings, left, timeout):
            connection = Login(settings, *self._keyring.identities(settings)).over(wire)
        return FabricTransport(connection, wire, settings.where, timeout, self._watchdog)

    @contextlib.contextmanager
    def _step(self, wire: Wire, settings: Settings, left: float, timeout: float) -> Iterator[None]:
        with self._watchdog.limit(left, wire.close) as alarm:
            try:
                yield
            except Exception as error:  # a broken server can make paramiko raise anything
                wire.close()
                if alarm.rang:
                    raise NoAnswer(settings.where, timeout) from None
                if isinstance(error, Unreachable):
                    raise
                said = printable(str(error)) or type(error).__name__
                if isinstance(error, LINK_ERRORS):
                    raise TurnedAway(f"{settings.where} hung up during the login ({said}).") from None
                raise Unreachable(f"the login to {settings.where} failed ({said}); {USE_OPENSSH}.") from None


class _Jump:
    """One connection to a jump host for everyone behind it, opened again when it has dropped."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._link: FabricTransport | None = None
        self._failure: tuple[float, Unreachable] | None = None

    def link(self, dial: Callable[[], FabricTransport]) -> FabricTransport:
        asked = time.monotonic()
        with self._lock:
            if self._link and self._link.ssh.is_active():
                return self._link
            # Those who waited share one failure, and a refused key is not offered once per host.
            if not self._failure or (self._failure[0] < asked and self._failure[1].transient):
                try:
                    self._link = dial()
                except Unreachable as error:
                    self._failure = time.monotonic(), error
                else:
                    threading.Thread(target=_watch, args=[self._link], name="ssh-jump", daemon=True).start()
                    return self._link
            cause = self._failure[1]
        raise Unreachable(f"jump host {self._name}: {cause}", transient=cause.transient)

    def close(self) -> None:
        if self._link:
            self._link.close()


def _watch(link: FabricTransport) -> None:
    """Close a jump connection that has frozen; nobody else would, and all behind it would stay cut off."""
    quiet = min(link.timeout / 2, 5)
    while not link.watchdog.stopped.wait(quiet / 2) and link.ssh.is_active():
        silence = time.monotonic() - link.wire.heard_at
        if silence > quiet + link.timeout:
            break
        if silence > quiet:
            wires.in_background(lambda: link.ssh.global_request("keepalive@openssh.com"))
    link.close()


def _tunnel(link: FabricTransport, target: Settings, timeout: float) -> Wire:
    started = time.monotonic()
    try:
        channel = link.ssh.open_channel(
            "direct-tcpip", (target.hostname, target.port), ("127.0.0.1", 0), timeout=timeout
        )
    except LINK_ERRORS as error:
        if not link.ssh.is_active():
            raise Unreachable(f"the link to jump host {link.where} dropped", transient=True) from None
        if time.monotonic() - started >= timeout:
            raise NoAnswer(target.where, timeout) from None
        said = printable(error.text if isinstance(error, paramiko.ChannelException) else str(error))
        reason = f"cannot connect to {target.where} from jump host {link.where}: {said}."
        raise Unreachable(reason, transient=True) from None
    channel.transport = cast(paramiko.Transport, _NothingAfterClose(link.ssh))
    return Wire(channel, lambda: wires.in_background(channel.close))


class _NothingAfterClose:
    """One channel's view of its connection.

    paramiko lets one thread's data follow another's close. sshd then drops the whole connection, and
    with it every other host behind the jump host.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._closed = False

    def _send_user_message(self, message: paramiko.Message) -> None:
        with self._lock:
            if not self._closed:
                self._closed = message.asbytes().startswith(paramiko.common.cMSG_CHANNEL_CLOSE)
                self._connection._send_user_message(message)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)
