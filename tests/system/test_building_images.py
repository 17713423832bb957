"""The building of an image ends with orch, and leaves no container."""

import signal
import uuid

import pytest

from ..rig import docker
from ..rig.building import running
from ..rig.trials import processes_of
from ..rig.wait import until


@pytest.fixture
def nap():
    """An argument for `sleep` by which its process is known."""
    return f"600.{uuid.uuid4().int % 10**9}"


def assert_ends(orch, process, number, nap, engine):
    until(lambda: running(f"sleep\0{nap}") or process.poll() is not None, what="the step to start")
    assert process.poll() is None, process.communicate()
    process.send_signal(number)
    process.wait()
    until(lambda: not running(f"sleep\0{nap}"), 60, "the step to end")
    until(lambda: not processes_of(orch.dir), 60, "the host's processes to end")
    external = ["--external"] if engine.program == "podman" else []  # those of a build
    until(lambda: not engine("ps", "--all", "--quiet", *external), 60, "its container to go")


def dockerfile_on(orch, keys, nap):
    (orch.dir / "Dockerfile").write_text(f'FROM {docker.TINY}\nRUN ["/bin/sleep", "{nap}"]\n')
    orch.inventory(
        f"hosts: {{box: {{{keys}}}}}\nworkloads: {{work: {{command: id, dockerfile: Dockerfile}}}}"
    )


@pytest.mark.parametrize("name", ["host_docker", "podman"])
def test_a_hosts_build_ends_with_orch(orch, sshd, nap, request, name):
    engine = request.getfixturevalue(name)
    engine.need(docker.TINY)
    orch.use(sshd)
    temporary = orch.dir / "tmp"
    temporary.mkdir()
    keys = docker.host_keys(orch, "box", engine, TMPDIR=str(temporary))
    dockerfile_on(orch, f"delivery: build, runtime: {engine.program}, {keys}", nap)
    assert_ends(orch, orch.start("run", "--workloads", "work"), signal.SIGTERM, nap, engine)
    assert engine.images() == {docker.TINY}
    assert not list(temporary.iterdir())


def test_the_controllers_build_ends_with_orch(orch, nap, host_docker):
    host_docker.need(docker.TINY)
    orch.env.update(host_docker.env)
    dockerfile_on(orch, f"local: true, {docker.host_keys(orch, 'box')}", nap)
    assert_ends(orch, orch.start("image", "build", "--workloads", "work"), signal.SIGKILL, nap, host_docker)
    assert host_docker.images() == {docker.TINY}


@pytest.mark.parametrize("key", ["image", "base_image"], ids=["on the host", "on the controller"])
def test_the_container_that_examines_an_image_ends_with_orch(orch, nap, host_docker, key):
    steps = f"FROM {host_docker.need(docker.TINY)}\nCOPY script /bin/python\nCOPY script /bin/python3\n"
    (orch.dir / "script").write_text(f"#!/bin/sh\nexec sleep {nap}\n")
    (orch.dir / "script").chmod(0o755)
    (orch.dir / "Dockerfile").write_text(steps)
    host_docker("build", "--tag", "localhost/hangs:1", orch.dir)
    orch.env.update(host_docker.env)
    keys = docker.host_keys(orch, "box", host_docker)
    orch.inventory(f"hosts: {{box: {{local: true, runtime: docker, {key}: 'localhost/hangs:1', {keys}}}}}")
    assert_ends(orch, orch.start("image", "ship"), signal.SIGKILL, nap, host_docker)
