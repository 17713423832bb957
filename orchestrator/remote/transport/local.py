"""Commands on the controller itself: for a local host, and to run `ssh`."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import threading

from ...errors import Unreachable
from ...inventory.providers import CREDENTIALS
from .base import READ_BYTES, Process, Transport, stalled


class Child(Process):
    """A local process. One socket is its stdin and stdout: shutting it wakes any thread that waits."""

    def __init__(
        self, argv: list[str], *, env: dict[str, str] | None = None, cwd: str | None = None, grace: float = 0
    ) -> None:
        self._grace = grace
        self.closed = False
        try:
            self.socket, theirs = socket.socketpair()
            with theirs:
                # In a session of its own it has no terminal to prompt on, and Ctrl-C is ours to handle.
                self._popen = subprocess.Popen(
                    argv,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    bufsize=0,
                    env=env,
                    cwd=cwd,
                    start_new_session=True,
                )
        except OSError as error:
            raise Unreachable(f"cannot start {argv[0]}: {error.strerror}", transient=True) from None
        self.socket.setblocking(False)
        self._drainer = threading.Thread(target=self._drain, name="stderr", daemon=True)
        self._drainer.start()

    def _drain(self) -> None:
        assert self._popen.stderr
        with self._popen.stderr as stream:
            while data := stream.read(65536):
                self._add_stderr(data)

    def _ready(self, event: int, timeout: float) -> bool:
        poller = select.poll()  # select() fails above 1024 open files
        poller.register(self.socket, event)
        return bool(poller.poll(min(max(timeout, 0), 1e6) * 1000))

    def write(self, data: bytes, timeout: float) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
            except BlockingIOError:
                with contextlib.suppress(ValueError):  # closed meanwhile
                    if not self._ready(select.POLLOUT, timeout):
                        raise stalled(timeout) from None
            except OSError:
                return self._ended()

    def read(self, timeout: float) -> bytes:
        try:
            data = self.socket.recv(READ_BYTES) if self._ready(select.POLLIN, timeout) else None
        except (OSError, ValueError):  # closed by us, or it ended with input unread
            data = b""
        if data is None:
            raise TimeoutError(f"no output for {timeout:g} s")
        if not data:
            self._ended()
        return data

    def _ended(self) -> None:
        """Called at the end of the output, when some error output may still be on its way."""
        self._drainer.join(0 if self.closed else 1)

    def exit_code(self, timeout: float) -> int | None:
        try:
            code = self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        self._drainer.join(1)
        return code if code >= 0 else 128 - code

    def close(self) -> None:
        self.closed = True
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        for seconds, next_signal in ((self._grace, signal.SIGTERM), (2, signal.SIGKILL)):
            try:
                self._popen.wait(seconds)
                return
            except subprocess.TimeoutExpired:
                with contextlib.suppress(OSError):
                    os.killpg(self._popen.pid, next_signal)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(2)


class ChildTransport(Transport):
    """A transport whose every command is a process here."""

    def __init__(self) -> None:
        self._children: list[Child] = []

    def close(self) -> None:
        for child in self._children:
            child.close()


class LocalTransport(ChildTransport):
    def start(self, command: str) -> Process:
        home = os.path.expanduser("~")  # where sshd would start it
        # What a workload prints is stored, so it must not see the key of the account that rents.
        env = {name: value for name, value in os.environ.items() if name not in CREDENTIALS}
        child = Child(
            ["/bin/sh", "-c", command], env=env, cwd=home if os.access(home, os.X_OK) else "/", grace=2
        )
        self._children.append(child)
        return child
