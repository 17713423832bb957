"""Logging in to a box: its key, its pinned host key, and the interpreter that has torch."""

import shlex
import time
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from ..errors import Unreachable
from ..inventory import Host
from ..remote.transport import Connector
from ..text import clean
from .provider import Box

# An SSH login does not get the image's PATH. These are the places of vast.ai's images and PyTorch's.
INTERPRETERS = ["/venv/main/bin/python", "/opt/conda/bin/python", "/usr/bin/python3", "python3"]
HAS_TORCH = "import importlib.util as u, sys; u.find_spec('torch') or sys.exit(1)"
MARKER = "orch-answer="
ANSWER_SECONDS = 30
# From version 9.8, sshd holds each refused login against its address for this long, and bans the address
# once that adds up to 15 s.
PENALTY_SECONDS = 5


def make_key() -> tuple[bytes, str]:
    """A new private key, and its public half."""
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    return key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()), public


def ssh_options(provider: str, instance: str, known_hosts: Path) -> dict[str, str]:
    """Providers publish no host keys and reuse addresses, so the first key seen is pinned to the instance."""
    return {
        "HostKeyAlias": f"{provider}-{instance}",
        "UserKnownHostsFile": f'"{known_hosts}"',
        "GlobalKnownHostsFile": "/dev/null",
        "StrictHostKeyChecking": "accept-new",
        # The box belongs to a stranger, whatever the user's config says about all hosts.
        "ForwardAgent": "no",
        "ForwardX11": "no",
        "ControlPath": "none",
    }


def own_ssh_options(provider: str, instance: str, folder: Path) -> dict[str, str]:
    """For a box that we rented, which is offered only the key in its folder."""
    options = ssh_options(provider, instance, folder / "known_hosts")
    return options | {"IdentitiesOnly": "yes", "IdentityAgent": "none"}


def log_in(connector: Connector, host: Host, box: Box, options: dict[str, str]) -> Host:
    """The host as it is reached, by the first of the box's routes that works."""
    problems = [Unreachable(f"it is {box.state}, and has no address", transient=True)]
    for address, port in box.routes:
        reached = host.model_copy(
            update={"address": address, "port": port, "user": box.user, "runtime": "native", "rent": None}
        )
        try:
            return reached.model_copy(update={"python": _find_python(connector, reached, options)})
        except Unreachable as error:
            problems.insert(0, error)
    raise min(problems, key=lambda problem: problem.transient)  # a refusal says more than a dead route


def _find_python(connector: Connector, host: Host, options: dict[str, str]) -> str | None:
    """The first that has torch. The host's own `python` may come from `defaults`, and not be on the box."""
    own = [host.python.removeprefix("~/")] if host.python else []  # a login starts at home
    tests = [(python, HAS_TORCH) for python in own + INTERPRETERS] + [(python, "pass") for python in own]
    report = "; import sys; print(sys.executable)"
    tries = [f"{shlex.quote(python)} -c {shlex.quote(test + report)} 2>/dev/null" for python, test in tests]
    return ask(connector, host, options, " || ".join(tries))


def ask(connector: Connector, host: Host, options: dict[str, str], command: str) -> str | None:
    """The last line that a command prints on the box, apart from whatever a login prints."""
    script = f"echo; {{ echo; {command}; }} | sed 's/^/{MARKER}/'"
    output, deadline = b"", time.monotonic() + ANSWER_SECONDS
    with closing(connector.connect(host, options)) as transport, closing(transport.start(script)) as process:
        try:
            while time.monotonic() < deadline and (chunk := process.read(ANSWER_SECONDS)):
                output = (output + chunk)[-4096:]
        except TimeoutError:
            raise Unreachable("it let us in, but does not answer", transient=True) from None
    for line in reversed(output.decode(errors="replace").splitlines()):
        if line.startswith(MARKER):
            return clean(line.removeprefix(MARKER)) or None
    raise Unreachable("it let us in, but runs no commands", transient=True)
