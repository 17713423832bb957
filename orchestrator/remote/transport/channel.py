"""Commands over a paramiko connection, each on a raw channel of its own."""

import contextlib
import threading
import time
from collections.abc import Callable

import paramiko

from ...errors import Unreachable
from .base import READ_BYTES, Process, Transport, printable, stalled
from .pacing import NoAnswer
from .route import Route
from .watchdog import Watchdog

LINK_ERRORS = (paramiko.SSHException, EOFError, OSError)
_PACKET_BYTES = 32768 - 64  # what paramiko puts in one packet for OpenSSH
_DRAIN_SECONDS = 0.5  # unread stderr fills the channel's window, and would stop the command
_KILLED = 255  # as ssh reports a command that ended without a status


def _dropped() -> Unreachable:
    return Unreachable("the connection dropped", transient=True)


def _next_wait(deadline: float) -> float:
    return min(_DRAIN_SECONDS, max(deadline - time.monotonic(), 0))


class FabricTransport(Transport):
    def __init__(
        self, ssh: paramiko.Transport, hang_up: Callable[[], None], route: Route, watchdog: Watchdog
    ) -> None:
        self._ssh, self._hang_up, self._where = ssh, hang_up, route.settings.where
        self.timeout, self.watchdog = route.timeout, watchdog
        ssh.set_keepalive(30)  # so that a NAT does not forget an idle link

    def start(self, command: str) -> Process:
        with self.watchdog.limit(self.timeout, self.close) as alarm:
            try:
                channel = self._ssh.open_session()
                channel.exec_command(command)
                return _Command(channel, self)
            except LINK_ERRORS as error:
                if alarm.expired:
                    raise NoAnswer(self._where, self.timeout) from None
                if isinstance(error, paramiko.ChannelException):
                    reason = f"{self._where} refuses to run a command: {printable(error.text)}."
                    raise Unreachable(reason) from None
                raise _dropped() from None

    def close(self) -> None:
        self._hang_up()  # paramiko's thread wakes, closes the channels and ends


class _Command(Process):
    """A remote command. Whoever waits on it also drains its stderr, which saves a thread per host."""

    def __init__(self, channel: paramiko.Channel, link: FabricTransport) -> None:
        self._channel, self._link = channel, link
        self._draining = threading.Lock()
        self._closed = False

    def _drain(self) -> None:
        with self._draining, contextlib.suppress(*LINK_ERRORS):
            if self._channel.recv_stderr_ready():
                self._add_stderr(self._channel.recv_stderr(1 << 30))

    def _check_end(self) -> None:
        """sshd sends an end of file or a status first, so a channel closed without either was cut."""
        if not (self._closed or self._channel.eof_received or self._channel.exit_status != -1):
            raise _dropped()

    def write(self, data: bytes, timeout: float) -> None:
        sent = 0
        # paramiko retries a blocked socket for ever, so only shutting the socket ends the wait.
        with self._link.watchdog.limit(timeout, self._link.close) as alarm:
            while sent < len(data):
                self._channel.settimeout(_DRAIN_SECONDS / 5)
                try:
                    count = self._channel.send(bytes(data[sent : sent + _PACKET_BYTES]))
                except TimeoutError:
                    self._drain()
                    continue
                except LINK_ERRORS:
                    count = 0
                if alarm.expired:
                    raise stalled(timeout)
                if count == 0:
                    return self._check_end()
                sent += count
                alarm.restart()

    def read(self, timeout: float) -> bytes:
        channel, deadline = self._channel, time.monotonic() + timeout
        while not self._closed:
            self._drain()
            channel.settimeout(_next_wait(deadline))
            try:
                data = channel.recv(READ_BYTES)
            except TimeoutError:
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"no output for {timeout:g} s") from None
                continue
            except LINK_ERRORS:
                raise _dropped() from None
            if not (data or channel.eof_received or self._closed):
                raise _dropped()  # even after a status, output may be missing
            return data
        return b""

    def stderr(self) -> str:
        self._drain()
        return super().stderr()

    def exit_code(self, timeout: float) -> int | None:
        channel, deadline = self._channel, time.monotonic() + timeout
        while not channel.status_event.wait(_next_wait(deadline)):
            self._drain()
            if time.monotonic() >= deadline:
                return None
        if channel.exit_status != -1:
            return channel.exit_status
        return _KILLED if channel.eof_received and not self._closed else None

    def close(self) -> None:
        self._closed = True
        with self._link.watchdog.limit(5, self._link.close), contextlib.suppress(*LINK_ERRORS):
            self._channel.close()
