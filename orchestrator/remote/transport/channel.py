"""The `fabric` transport: each command is a raw channel of one connection."""

import contextlib
import threading
import time

import fabric
import paramiko

from ...errors import Unreachable
from .base import READ_BYTES, Process, Tail, Transport, printable, stalled
from .pacing import NoAnswer
from .watchdog import Watchdog
from .wire import Wire

LINK_ERRORS = (paramiko.SSHException, EOFError, OSError)
_PACKET_BYTES = 32768 - 64  # what paramiko puts in one packet for OpenSSH
_DRAIN_SECONDS = 0.1
_KILLED = 255  # as ssh reports a command that ended without a status


def _dropped() -> Unreachable:
    return Unreachable("the connection dropped", transient=True)


class FabricTransport(Transport):
    def __init__(
        self, connection: fabric.Connection, wire: Wire, where: str, timeout: float, watchdog: Watchdog
    ) -> None:
        self._connection = connection
        self.ssh: paramiko.Transport = connection.transport
        self.wire, self.where, self.timeout, self.watchdog = wire, where, timeout, watchdog
        self.ssh.set_keepalive(30)  # so that a NAT does not forget an idle link

    def start(self, command: str) -> Process:
        with self.watchdog.limit(self.timeout, self.wire.close) as alarm:
            try:
                channel = self.ssh.open_session()
                process = _Command(channel, self)
                channel.exec_command(command)
                return process
            except LINK_ERRORS as error:
                if alarm.rang:
                    raise NoAnswer(self.where, self.timeout) from None
                if isinstance(error, paramiko.ChannelException):
                    reason = f"{self.where} refuses to run a command: {printable(error.text)}."
                    raise Unreachable(reason) from None
                raise _dropped() from None

    def close(self) -> None:
        self.wire.close()  # paramiko's thread wakes, closes the channels and ends


class _Bell(threading.Event):
    """Rung by both of a channel's buffers. Emptying one must not silence the other."""

    def clear(self) -> None:
        pass

    def reset(self) -> None:
        super().clear()


class _Command(Process):
    """Has no thread of its own: whoever waits on it drains its stderr."""

    def __init__(self, channel: paramiko.Channel, link: FabricTransport) -> None:
        self._channel, self._link = channel, link
        self._tail = Tail()
        self._draining = threading.Lock()
        self._closed = False
        self._bell = _Bell()
        channel.in_buffer.set_event(self._bell)
        channel.in_stderr_buffer.set_event(self._bell)
        channel.settimeout(_DRAIN_SECONDS)

    def _drain(self) -> None:
        with self._draining, contextlib.suppress(*LINK_ERRORS):
            if self._channel.recv_stderr_ready():
                self._tail.add(self._channel.recv_stderr(1 << 30))

    def _check_end(self) -> None:
        """sshd sends an end of file or a status first, so a channel closed without either was cut."""
        if not (self._closed or self._channel.eof_received or self._channel.exit_status != -1):
            raise _dropped()

    def write(self, data: bytes, timeout: float) -> None:
        sent = 0
        # paramiko retries a blocked socket for ever, so only shutting the socket ends the wait.
        with self._link.watchdog.limit(timeout, self._link.close) as alarm:
            while sent < len(data):
                try:
                    count = self._channel.send(bytes(data[sent : sent + _PACKET_BYTES]))
                except TimeoutError:
                    self._drain()
                    continue
                except LINK_ERRORS:
                    count = 0
                if alarm.rang:
                    raise stalled(timeout)
                if count == 0:
                    return self._check_end()
                sent += count
                alarm.restart()

    def read(self, timeout: float) -> bytes:
        channel, deadline = self._channel, time.monotonic() + timeout
        while not self._closed:
            self._bell.reset()
            ended = channel.eof_received or channel.closed
            self._drain()
            if channel.recv_ready():
                try:
                    return channel.recv(READ_BYTES)
                except LINK_ERRORS:
                    raise _dropped() from None
            if ended:
                if not channel.eof_received and not self._closed and not self._link.ssh.is_active():
                    raise _dropped()  # even after a status, output may be missing
                self._check_end()
                break
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"no output for {timeout:g} s")
            if not self._closed:
                self._bell.wait(min(left, 1e6))
        return b""

    def stderr(self) -> str:
        self._drain()
        return self._tail.text()

    def exit_code(self, timeout: float) -> int | None:
        channel, deadline = self._channel, time.monotonic() + timeout
        while not channel.status_event.wait(min(_DRAIN_SECONDS, max(deadline - time.monotonic(), 0))):
            self._drain()
            if time.monotonic() >= deadline:
                return None
        if channel.exit_status != -1:
            return channel.exit_status
        return _KILLED if channel.eof_received and not self._closed else None

    def close(self) -> None:
        self._closed = True
        self._bell.set()
        with self._link.watchdog.limit(5, self._link.close), contextlib.suppress(*LINK_ERRORS):
            self._channel.close()
