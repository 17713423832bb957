"""Debian 13's Docker 26, with buildx and the containerd image store. It runs on Debian 12 as it is."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from . import needs
from .docker import TINY, Dockerd, cache_lock

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_PACKAGES = ("docker.io", "docker-cli", "docker-buildx", "containerd")


def unpacked():
    """The packages' files, in the tests' cache. The machine's own apt and Docker stay as they are."""
    with cache_lock("docker-trixie") as path:
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                _fetch(Path(scratch)).rename(path)
    return path


def _mirror():
    """Where this machine gets Debian's own packages."""
    query = ["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
    mirrors = subprocess.check_output([needs.program("apt-get"), *query], text=True).split()
    assert mirrors, "apt lists no mirror of Debian. Run `apt-get update`"
    return mirrors[0]


def _fetch(folder):
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {_mirror()} trixie main\n")
    (folder / "status").touch()
    places = {
        "Etc::SourceList": "sources.list",
        "Etc::SourceParts": "none",
        "State::Lists": "lists",
        "State::status": "status",
        "Cache": ".",
    }
    apt = [needs.program("apt-get"), "-qq", "-oAcquire::Retries=5", "-oAPT::Sandbox::User=root"]
    apt += [f"-oDir::{name}={folder / place}" for name, place in places.items()]
    subprocess.run([*apt, "update", "--error-on=any"], check=True)
    subprocess.run([*apt, "download", *_PACKAGES], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
    (folder / "root/usr/sbin/dockerd").rename(folder / "root/usr/bin/dockerd")
    return folder / "root"


def client(folder, buildx=True):
    """The variables that make `docker` Debian 13's, with BuildKit unless its plugin is left out."""
    (folder / "cli-plugins").mkdir(parents=True)
    (folder / "config.json").write_text("{}")  # Podman wants it too
    plugin = unpacked() / "usr/libexec/docker/cli-plugins/docker-buildx"
    # The first plugin of a name wins, so a broken one also hides any that the machine has.
    (folder / "cli-plugins/docker-buildx").symlink_to(plugin if buildx else "/bin/false")
    path = f"{unpacked() / 'usr/bin'}:{os.environ['PATH']}"
    return {"PATH": path, "DOCKER_CONFIG": str(folder), "DOCKER_BUILDKIT": ""}


@contextlib.contextmanager
def containerd_dockerd(**settings):
    """A daemon on the containerd store. BuildKit needs the bridge, which is in the daemon's own network."""
    settings = {"features": {"containerd-snapshotter": True}, "bridge": "", **settings}
    with Dockerd(settings=settings, programs=unpacked() / "usr/bin") as daemon:
        daemon.env.update(client(daemon.folder / "client"))
        yield daemon


@pytest.fixture(scope="session")
def new_controller():
    with containerd_dockerd() as daemon:
        daemon.need(TINY)
        yield daemon


@pytest.fixture(scope="session")
def _new_host_daemon():
    with containerd_dockerd() as daemon:
        yield daemon


@pytest.fixture
def new_host(_new_host_daemon):
    """With no images and no containers."""
    _new_host_daemon.empty()
    return _new_host_daemon


def control_with(monkeypatch, env):
    """Gives the controller in this process that Docker."""
    for name, value in env.items():
        monkeypatch.setenv(name, value)


if __name__ == "__main__":
    unpacked()
