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
from .provider import Box

# An SSH login does not get the image's PATH. These are the places of vast.ai's images and PyTorch's.
INTERPRETERS = ["/venv/main/bin/python", "/opt/conda/bin/python", "/usr/bin/python3", "python3"]
HAS_TORCH = "import importlib.util as u, sys; u.find_spec('torch') or sys.exit(1)"
MARKER = "orch-python="
ANSWER_SECONDS = 30


def make_key(path: Path) -> str:
    """Write a new private key, and give its public half."""
    key = Ed25519PrivateKey.generate()
    path.touch(mode=0o600)
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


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


def log_in(connector: Connector, host: Host, box: Box, options: dict[str, str]) -> Host:
    """The host as it is reached, by the first of the box's routes that works."""
    problem = Unreachable(f"it is {box.state}, and has no address")
    for address, port in box.routes:
        reached = host.model_copy(
            update={"address": address, "port": port, "user": box.user, "runtime": "native", "rent": None}
        )
        try:
            return reached.model_copy(update={"python": _find_python(connector, reached, options)})
        except Unreachable as error:
            problem = error
    raise problem


def _find_python(connector: Connector, host: Host, options: dict[str, str]) -> str | None:
    """The first that has torch. The host's own `python` may come from `defaults`, and not be on the box."""
    own = [host.python.removeprefix("~/")] if host.python else []  # a login starts at home
    tests = [(python, HAS_TORCH) for python in own + INTERPRETERS] + [(python, "pass") for python in own]
    report = f"; import sys; print('{MARKER}' + sys.executable)"
    tries = [f"{shlex.quote(python)} -c {shlex.quote(test + report)} 2>/dev/null" for python, test in tests]
    output, deadline = b"", time.monotonic() + ANSWER_SECONDS
    with (
        closing(connector.connect(host, options)) as transport,
        closing(transport.start("echo; " + " || ".join([*tries, f"echo {MARKER}"]))) as process,
    ):
        try:
            while time.monotonic() < deadline and (chunk := process.read(ANSWER_SECONDS)):
                output = (output + chunk)[-4096:]
        except TimeoutError:
            raise Unreachable("it let us in, but does not answer") from None
    for line in output.decode(errors="replace").splitlines():
        if line.startswith(MARKER):
            return line.removeprefix(MARKER) or None
    raise Unreachable("it let us in, but runs no commands")
