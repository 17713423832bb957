"""The `openssh` transport: one `ssh` process per command."""

import math
import os
import shlex
import time

from ...errors import Unreachable
from .base import Process, printable
from .local import Child, ChildTransport
from .pacing import NoAnswer, Pacer, TurnedAway
from .settings import Settings

# ssh does not say when it has logged in, so the remote shell does, before the command.
_LOGGED_IN = "orch-logged-in"
_SSH_FAILED = 255
_MAX_NOISE = 1024 * 1024

# No prompts, and none of what a config sets up for interactive sessions.
_OPTIONS = (
    "BatchMode=yes",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "LogLevel=INFO",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "ServerAliveInterval=30",
)


class _Ssh(Child):
    logged_in = False
    _early = b""  # output that came with the marker

    def wait_for_login(self, timeout: float) -> bool:
        """False if ssh ended first."""
        marker, deadline = f"{_LOGGED_IN}\n".encode(), time.monotonic() + timeout
        while marker not in self._early and len(self._early) < _MAX_NOISE:
            if not (data := super().read(deadline - time.monotonic())):
                return False
            self._early += data
        self._early = self._early.replace(marker, b"", 1)
        self.logged_in = True
        return True

    def read(self, timeout: float) -> bytes:
        early, self._early = self._early, b""
        return early or super().read(timeout)

    def _ended(self) -> None:
        if self.logged_in and not self.closed and self.exit_code(5) in (_SSH_FAILED, None):
            said = printable(self.stderr(), lines=1)
            raise Unreachable(f"the connection dropped{said and ': '}{said}", transient=True)


class OpensshTransport(ChildTransport):
    def __init__(self, settings: Settings, jumps: list[Settings], timeout: float, pacer: Pacer) -> None:
        super().__init__()
        self._settings, self._jumps, self._timeout = settings, jumps, timeout
        self._pacer = pacer

    def start(self, command: str) -> Process:
        settings, proxy = self._settings, self._settings.get("proxycommand")
        server = settings.where, settings.get("proxyjump"), proxy and settings.fill(proxy)
        door = self._jumps[0].where if self._jumps else proxy
        return self._pacer.log_in(server, door, self._timeout, lambda: self._attempt(command))

    def _attempt(self, command: str) -> Process:
        settings = self._settings
        argv = _ssh(settings, self._jumps, self._timeout)
        env = os.environ | {"SSH_ASKPASS_REQUIRE": "never"}  # for an ssh inside the user's ProxyCommand
        ssh = _Ssh([*argv, "--", settings.alias, f"echo {_LOGGED_IN}; {command}"], env=env)
        self._children.append(ssh)
        try:
            if ssh.wait_for_login(self._timeout):
                return ssh
            if ssh.closed:
                raise Unreachable("orch is stopping")
            if ssh.exit_code(5) not in (_SSH_FAILED, None):
                return ssh  # the account's shell refused the command, and its output says why
            failure = _explain(ssh.stderr(), settings)
        except TimeoutError:
            failure = NoAnswer(settings.where, self._timeout)
        ssh.close()
        raise failure


def _ssh(settings: Settings, jumps: list[Settings], timeout: float) -> list[str]:
    """The command line up to the host's name."""
    options = [*_OPTIONS, f"ConnectTimeout={math.ceil(timeout) + 1}"]
    if settings.get("stricthostkeychecking") in ("no", "false"):
        options.append("StrictHostKeyChecking=accept-new")  # "no" would let a changed key in
    if jumps:
        # Left to itself, ssh gives a jump host none of these options, and splits a -F path at its spaces.
        forward = ["-W", f"[{settings.hostname}]:{settings.port}", "--", jumps[-1].alias]
        hop = shlex.join([*_ssh(jumps[-1], jumps[:-1], timeout), *forward])
        options.append(f"ProxyCommand={hop.replace('%', '%%')}")
    return ["ssh", "-T", *(f"-o{option}" for option in options), *settings.arguments]


def _explain(stderr: str, settings: Settings) -> Unreachable:
    said, by_hand = printable(stderr), f"`{settings.ssh_line}`"
    if "REVOKED HOST KEY" in stderr or "revoked by file" in stderr:
        return Unreachable(f"the host key of {settings.where} is revoked. Give the host a new one.")
    if "IDENTIFICATION HAS CHANGED" in stderr:
        return Unreachable(f"a host key has changed, so orch will not log in. {by_hand} shows the old line.")
    if "Host key verification failed" in stderr:
        return Unreachable(
            f"a host key is not known. Check and accept it with {by_hand}, "
            "or set `StrictHostKeyChecking accept-new` in the ssh config."
        )
    if "Permission denied" in stderr or "Too many authentication failures" in stderr:
        return Unreachable(f"login refused: {said}. Check `user`, and add your key to ssh-agent.")
    if "Could not resolve hostname" in stderr:
        return Unreachable(f"cannot resolve a name: {said}.", transient="Temporary" in stderr)
    if "open failed" in stderr or "connect to host" in stderr:
        return Unreachable(f"cannot connect: {said}.", transient=True)
    if "exchange_identification" in stderr or "Connection closed by" in stderr or "reset by" in stderr:
        return TurnedAway(f"{settings.where} hung up before the login: {said}.")
    return Unreachable(f"ssh failed: {said or 'it gave no reason'}. Try {by_hand}.", transient=True)
