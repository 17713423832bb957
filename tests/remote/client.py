"""A user's side of SSH: a config and a known_hosts file, used through orch or through `ssh` itself."""

import subprocess

import pytest

from orchestrator.errors import Unreachable
from orchestrator.inventory import Host
from orchestrator.remote.transport import Connector
from orchestrator.remote.transport.openssh import OpensshTransport

from ..rig.sshd import public

TIMEOUT = 60


def output(process):
    return b"".join(iter(lambda: process.read(TIMEOUT), b""))


class Client:
    """A user's ssh files in a folder with a space in its name. Lines given to `login` win over the base."""

    def __init__(self, server, folder, kind):
        self.server, self.kind = server, kind
        self.dir = folder / "my ssh"
        self.dir.mkdir()
        self.known_hosts = self.dir / "known_hosts"
        self.name = f"[127.0.0.1]:{server.port}"
        self.host_key = public(server.host_keys[0])
        self.identity = f'IdentityFile "{server.key}"'
        self.know(f"{self.name} {self.host_key}")

    def know(self, *lines):
        self.known_hosts.write_text("".join(f"{line}\n" for line in lines))

    def configure(self, *lines):
        base = [
            *("Host *", "HostName 127.0.0.1", f"Port {self.server.port}", self.identity),
            *("IdentityAgent none", "UpdateHostKeys no", "CheckHostIP no", "GlobalKnownHostsFile /dev/null"),
            f'UserKnownHostsFile "{self.known_hosts}"',
        ]
        (self.dir / "config").write_text("\n".join([*lines, *base]) + "\n")
        return self.dir / "config"

    def ssh_works(self, *lines):
        # By a relative path, because ssh passes -F to a jump host's ssh without quoting it.
        argv = ["ssh", "-F", self.configure(*lines).name, "-oBatchMode=yes", "box", "true"]
        return subprocess.run(argv, cwd=self.dir, input=b"", capture_output=True).returncode == 0

    def login(self, *lines, command="echo hello", extra=None, **keys):
        host = Host(**{"name": "box", "transport": self.kind, "connect_timeout": TIMEOUT, **keys})
        with Connector(self.configure(*lines)) as connector:
            transport = connector.connect(host, extra)
            self.used_openssh = isinstance(transport, OpensshTransport)
            return output(transport.start(command)).decode().strip()

    def refusal(self, *lines, **keys):
        with pytest.raises(Unreachable) as caught:
            self.login(*lines, **keys)
        assert not caught.value.transient, caught.value
        return str(caught.value)


def certify(authority, key, principal, *flags):
    argv = ["ssh-keygen", "-q", "-s", authority, "-I", "test", "-n", principal, *flags, f"{key}.pub"]
    subprocess.run(argv, check=True)
