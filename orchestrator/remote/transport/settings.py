"""What `ssh -G` makes of a host. OpenSSH reads the user's config, so it means what it means to `ssh`."""

import getpass
import hashlib
import os
import pwd
import re
import shlex
import socket
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...errors import Unreachable
from ...inventory import Host
from .base import printable
from .pacing import Gate

_KEPT = frozenset(
    """addressfamily bindaddress bindinterface certificatefile globalknownhostsfile hashknownhosts
    hostkeyalgorithms hostkeyalias hostname identitiesonly identityagent identityfile knownhostscommand
    nohostauthenticationforlocalhost port proxycommand proxyjump proxyusefdpass revokedhostkeys
    stricthostkeychecking user userknownhostsfile""".split()  # noqa: SIM905
)
_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?:\[(?P<ip>.+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")


@dataclass(frozen=True, eq=False)
class Settings:
    alias: str  # the name given to ssh
    arguments: tuple[str, ...]  # ssh's options before that name
    values: Mapping[str, list[str]]

    def get(self, keyword: str) -> str | None:
        value = self.values.get(keyword, ["none"])[0]
        return None if value == "none" else value

    def enabled(self, keyword: str) -> bool:
        return self.get(keyword) in ("yes", "true")

    @property
    def hostname(self) -> str:
        return self.values["hostname"][0]

    @property
    def port(self) -> int:
        return int(self.values["port"][0])

    @property
    def user(self) -> str:
        return self.values["user"][0]

    @property
    def where(self) -> str:
        return f"{self.hostname} port {self.port}"

    @property
    def ssh_line(self) -> str:
        """What the user can type to try the same login by hand."""
        return shlex.join(["ssh", *self.arguments, self.alias])

    def paths(self, keyword: str) -> list[str]:
        return [self.path(text) for text in self.values.get(keyword, []) if text != "none"]

    def path(self, text: str) -> str:
        text = re.sub(r"^~(?=/|$)", "%d", text)
        text = re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], ""), self.fill(text))
        return os.path.expanduser(text)

    def fill(self, text: str) -> str:
        """Replace ssh_config's %-tokens."""
        return re.sub(r"%(.)", lambda match: self._token(match[1]), text)

    def _token(self, letter: str) -> str:
        tokens = {
            "%": lambda: "%",
            "C": lambda: hashlib.sha1(self.fill("%l%h%p%r").encode()).hexdigest(),
            "d": _home,
            "h": lambda: self.hostname,
            "i": os.getuid,
            "j": lambda: self.get("proxyjump") or "",
            "k": lambda: self.get("hostkeyalias") or self.alias,
            "L": lambda: socket.gethostname().split(".")[0],
            "l": socket.gethostname,
            "n": lambda: self.alias,
            "p": lambda: self.port,
            "r": lambda: self.user,
            "u": getpass.getuser,
        }
        return str(tokens[letter]()) if letter in tokens else f"%{letter}"


def _home() -> str:
    return pwd.getpwuid(os.getuid()).pw_dir  # ssh does not read $HOME


class Resolver:
    """Asks ssh once per host and command."""

    def __init__(self, ssh_config: Path | None) -> None:
        self._config = ("-F", str(ssh_config)) if ssh_config else ()
        self._known: dict[tuple[str, ...], Settings] = {}
        self._gate = Gate(4, lease=1)  # each one running holds files open

    def host(self, host: Host, extra_options: Mapping[str, str]) -> Settings:
        options = list(extra_options.items())  # for ssh, the first value of an option wins
        given = {"Port": host.port, "User": host.user, "ProxyJump": host.jump}
        options += [(name, str(value)) for name, value in given.items() if value]
        if host.identity_file:
            if not os.path.exists(host.identity_file):
                raise Unreachable(f"its `identity_file`, {host.identity_file}, does not exist.")
            escaped = re.sub(r'(["\\])', r"\\\1", host.identity_file).replace("%", "%%")
            options += [("IdentityFile", f'"{escaped}"'), ("IdentitiesOnly", "yes")]
        return self._resolve(host.address or host.name, options, host.connect_timeout)

    def jumps(self, target: Settings, timeout: float) -> list[Settings]:
        """The jump hosts on the way to `target`, in the order they are dialled."""
        chain: list[Settings] = []
        while hops := (chain[0] if chain else target).get("proxyjump"):
            earlier, _, last = hops.rpartition(",")
            hop = _HOP.fullmatch(target.fill(last))
            if not hop or len(chain) >= 10:
                raise Unreachable(f"ProxyJump {hops} is malformed, or loops. Check the ssh config.")
            given = {"User": hop["user"], "Port": hop["port"], "ProxyJump": earlier}
            options = [(name, value) for name, value in given.items() if value]
            chain.insert(0, self._resolve(hop["ip"] or hop["name"], options, timeout))
        return chain

    def _resolve(self, alias: str, options: list[tuple[str, str]], timeout: float) -> Settings:
        arguments = (*self._config, *(f"-o{name}={value}" for name, value in options))
        key = (*arguments, alias)
        if key not in self._known:
            with self._gate.enter():
                if key not in self._known:
                    values = _ask_ssh(alias, arguments, max(timeout, 10))
                    self._known.setdefault(key, Settings(alias, arguments, values))
        return self._known[key]


def _ask_ssh(alias: str, arguments: tuple[str, ...], timeout: float) -> dict[str, list[str]]:
    try:
        done = subprocess.run(
            ["ssh", "-G", "-T", *arguments, "--", alias],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise Unreachable("`ssh` is not installed on this machine. Install OpenSSH's client.") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"`ssh -G {alias}` hangs. Check `Match exec` in the ssh config.") from None
    except OSError as error:
        raise Unreachable(f"cannot start ssh: {error.strerror}", transient=True) from None
    if done.returncode != 0:
        raise Unreachable(f"ssh refuses its configuration: {printable(os.fsdecode(done.stderr))}.")
    values: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        keyword, _, value = line.partition(" ")
        if keyword in _KEPT:
            # Lists of files are printed unquoted, so only a new absolute path shows where one ends.
            several = keyword.endswith("knownhostsfile")
            values.setdefault(keyword, []).extend(re.split(r" (?=[/~])", value) if several else [value])
    if not {"hostname", "port", "user"} <= values.keys():
        raise Unreachable(f"`ssh -G {alias}` gave no settings. Check that `ssh` is OpenSSH 7.6 or later.")
    return values
