"""The controller's Provisioner in this process, talking to real agents through the test sshd."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from orchestrator.environments import Provisioner
from orchestrator.inventory import Host, Workload
from orchestrator.remote.client import connect
from orchestrator.remote.transport import Connector

from .docker import NO_ENGINES

# Starts a launch as the agent does.
_COMMAND = """
import json, os, sys
from orchestrator.agent import runtimes
from orchestrator.agent.protocol.environment import Installed
launch = runtimes.Launch(**json.loads(sys.argv[1]))
launch.environment = Installed.parse(launch.environment)
argv, env = runtimes.get(launch.environment.runtime).command(launch)
os.execvpe(argv[0], argv, env)
"""


class Site:
    def __init__(self, folder, sshd, stack):
        self.folder, self._stack = folder, stack
        self._connector = stack.enter_context(Connector(sshd.config))
        self.said = []

    def host(self, name="box", engine=None, env=None, **keys):
        env = {"PIP_NO_INDEX": "1", **NO_ENGINES, **(engine.env if engine else {}), **(env or {})}
        return Host(name=name, workdir=str(self.folder / name), env=env, **keys)

    def link(self, host):
        return self._stack.enter_context(connect(self._connector, host))

    def provisioner(self):
        return self._stack.enter_context(Provisioner(self.folder / "cache"))

    def describe(self, host, gpus=(), system_packages=(), provisioner=None, **keys):
        link, provisioner = self.link(host), provisioner or self.provisioner()
        keys = {"name": "work", "command": "true", "folder": self.folder, **keys}
        probe = link.probe()
        workload = Workload(**keys)
        return (
            link,
            provisioner,
            provisioner.describe(link, host, probe, workload, list(gpus), None, system_packages),
        )

    def deliver(self, host, **keys):
        """The plan, and what delivering it gave."""
        link, provisioner, environment = self.describe(host, **keys)
        return environment, provisioner.deliver(link, host, environment, self.said.append)

    def run(self, host, ready, *argv, name="orch-test", **launch):
        env = {**os.environ, **host.env, "ORCH_WORKDIR": host.workdir}
        launch = json.dumps({"name": name, "argv": argv, "environment": ready.to_json(), **launch})
        done = subprocess.run(
            [sys.executable, "-c", _COMMAND, launch], env=env, capture_output=True, text=True
        )
        if ready.runtime in ("docker", "podman"):
            subprocess.run([ready.runtime, "rm", "--force", name], env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@pytest.fixture
def site(tmp_path, sshd, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", NO_ENGINES["DOCKER_HOST"])
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, sshd, stack)
