import os
import subprocess

import pytest

from ..rig import needs, wait
from ..rig.sshd import Sshd, keygen
from .client import certify


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    needs.program("sshd")
    return keygen(tmp_path_factory.mktemp("authority") / "key")


@pytest.fixture(scope="module")
def server(tmp_path_factory, authority):
    """With a host key of each kind, a host certificate, and a trusted user authority."""
    folder = tmp_path_factory.mktemp("server")
    options = [f"TrustedUserCAKeys {authority}.pub", f"HostCertificate {folder}/host-ed25519-cert.pub"]
    made = Sshd(folder, options, host_key_types=("ed25519", "ecdsa", "rsa"))
    certify(authority, made.host_keys[0], "127.0.0.1", "-h")
    with made:
        yield made


@pytest.fixture
def agent(tmp_path_factory):
    path = tmp_path_factory.mktemp("a") / "s"
    process = subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL)
    wait.until(path.exists)

    def add(*keys):
        subprocess.run(["ssh-add", "-q", *keys], env=os.environ | {"SSH_AUTH_SOCK": str(path)}, check=True)
        return path

    yield add
    process.terminate()
    process.wait()
