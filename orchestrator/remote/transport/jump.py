"""Jump hosts. Each gets one OpenSSH ControlMaster, which carries all the hosts behind it."""

import contextlib
import math
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from dataclasses import replace

from ...errors import Unreachable
from .base import stopping
from .openssh import Ssh, end_known_hosts_line, explain, ssh_command
from .pacing import NoAnswer, Pacer
from .route import Route
from .settings import Settings, run_tool
from .watchdog import Watchdog

# An unused master ends after a minute, so none outlives for long an orch that was killed.
_MASTER_FLAGS = ("-oControlMaster=auto", "-oControlPersist=60", "-oServerAliveCountMax=3")


class JumpHosts:
    def __init__(self, pacer: Pacer, watchdog: Watchdog) -> None:
        self._stopped = watchdog.stopped
        self._lock = threading.Lock()
        self._masters: dict[Settings, _Master] = defaultdict(lambda: _Master(pacer, watchdog))

    def tunnel(self, target: Settings, jumps: list[Settings], timeout: float, used: bool = True) -> list[str]:
        """A command whose streams lead through `jumps` to the sshd of `target`; empty if there are none.

        Unless the tunnel will be `used`, no jump host is logged in to.
        """
        if not jumps:
            return []
        # The user's own master has passed the jump hosts already, perhaps with a second factor.
        jump, used = jumps[-1], used and not target.has_master
        route = Route(jump, timeout, self.tunnel(jump, jumps[:-1], timeout, used))
        forward = "-W", f"[{target.hostname}]:{target.port}"
        if not used or jump.has_master:
            return ssh_command(route, *forward)
        with self._lock:
            if self._stopped.is_set():
                raise stopping()
            master = self._masters[jump]
        return master.command(route, *forward)

    def close(self) -> None:
        with self._lock:
            while self._masters:
                self._masters.popitem()[1].close()


class _Master:
    """Our own connection to one jump host, opened again when it has dropped."""

    def __init__(self, pacer: Pacer, watchdog: Watchdog) -> None:
        self._pacer, self._watchdog = pacer, watchdog
        self._folder = tempfile.mkdtemp(prefix="orch-ssh-", dir="/tmp")  # $TMPDIR may make the path too long
        self._socket = os.path.join(self._folder, "master")
        self._lock = threading.Lock()
        self._failure: tuple[float, Unreachable] | None = None

    def command(self, route: Route, *flags: str) -> list[str]:
        """An ssh command line that uses the master, which is started first unless it is running."""
        jump = replace(route.settings, changed={**route.settings.changed, "controlpath": [self._socket]})
        route, asked = replace(route, settings=jump), time.monotonic()
        # A frozen master would cut off every host behind it, so it must end after about one timeout.
        shared = f"-oServerAliveInterval={math.ceil(route.timeout / 3)}", *_MASTER_FLAGS
        with self._lock:
            if jump.has_master:
                return ssh_command(route, *shared, *flags)
            # Those who waited share one failure, and a refused key is not offered once per host.
            if not self._failure or (self._failure[0] < asked and self._failure[1].transient):
                try:
                    self._pacer.log_in(route, lambda: self._start(route, shared))
                    return ssh_command(route, *shared, *flags)
                except Unreachable as error:
                    self._failure = time.monotonic(), error
            cause = self._failure[1]
        raise Unreachable(f"jump host {jump.alias}: {cause}", transient=cause.transient)

    def _start(self, route: Route, flags: tuple[str, ...]) -> None:
        end_known_hosts_line(route.settings)
        ssh = Ssh(ssh_command(route, *flags, "-f", "-N"))  # -f: it exits once the master has logged in
        with self._watchdog.limit(route.timeout, ssh.close) as alarm:
            code = ssh.exit_code(route.timeout + 5)
        ssh.close()
        if alarm.expired:
            raise NoAnswer(route.settings.where, route.timeout)
        if code != 0:
            raise explain(ssh.stderr(), route.settings)

    def close(self) -> None:
        with contextlib.suppress(Unreachable):
            run_tool("ssh", "-F", os.devnull, "-S", self._socket, "-O", "exit", "jump")
        shutil.rmtree(self._folder, ignore_errors=True)
