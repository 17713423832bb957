"""Docker's containerd image store, on the controller and on a host."""

import json
import subprocess

import pytest

from orchestrator.agent.install import images
from orchestrator.agent.runtimes.docker import Docker
from orchestrator.environments.environment import Route
from orchestrator.errors import HostError
from orchestrator.health import causes
from orchestrator.store.history import Cells

from ..rig import new_docker, wait
from ..rig.docker import TINY, host_keys
from ..rig.new_docker import control_with

MB = 10**6
# Docker 26 exits with 1 where it cannot unpack an image. Docker 28 says this instead.
AS_DOCKER_28 = """#!/bin/sh
[ "$2" = load ] || exec {docker} "$@"
said=$({docker} "$@" 2>&1) && echo "$said" ||
    printf 'Loaded image: app\\nError unpacking image app: %s\\n' "$said"
"""


def build(daemon):
    """20 MB that compress to nothing. WORKDIR adds the empty layer, which is 32 bytes when compressed."""
    files = {"zeros": bytes(20 * MB), "score": b"score 42"}
    return daemon.build("app:1", f"FROM {TINY}\nCOPY zeros score /\nWORKDIR /bin\n", files)


def test_one_image_has_one_digest_on_every_store(orch, sshd, new_controller, new_host, host_docker, podman):
    image = build(new_controller)
    orch.use(sshd)
    orch.env.update(new_controller.env)
    orch.inventory(f"""
        hosts:
          classic: {{{host_keys(orch, "classic", host_docker)}}}
          loaded: {{{host_keys(orch, "loaded", new_host)}}}
          podman: {{{host_keys(orch, "podman", podman)}}}
          has-it: {{{host_keys(orch, "has-it", new_controller)}}}
        workloads:
          mine: {{command: cat /score, image: "{image}", metric: {{pattern: 'score (\\d+)'}}}}
        """)
    orch("run", "--workloads", "mine", "--trials", "1")
    cells = orch.cells()
    assert [cell["value"] for cell in cells] == [42] * 4
    classic_id = host_docker("image", "inspect", "-f", "{{.Id}}", *host_docker.images())
    assert {cell["environment"]["digest"] for cell in cells} == {classic_id}
    store = orch.store()
    stored = Cells(store, [])
    first, *others = (stored(cell.id) for cell in store.cells())
    named = {what for other in others for what, _, _ in causes.differences(first, other, stored)}
    assert not named & {"image", "image digest"}


def test_a_trial_starts_the_image_that_was_prepared(site, new_host, monkeypatch):
    new_host.need(TINY)
    host, image = site.host(engine=new_host), build(new_host)
    own_id = new_host("image", "inspect", "-f", "{{.Id}}", image)
    with monkeypatch.context() as patch:  # a note from before, with the store's id for a digest
        patch.setenv("ORCH_WORKDIR", host.workdir)
        (site.folder / "box").mkdir()
        images.Note("docker", image, own_id, examined=True, digest=own_id).save()
    _, ready = site.deliver(host, image=image)
    assert ready.digest not in (None, own_id)
    new_host("tag", TINY, image)
    assert site.run(host, ready, "cat", "/score") == "score 42"


def test_sizes_are_those_of_the_unpacked_image(site, new_controller, new_host, monkeypatch):
    control_with(monkeypatch, new_controller.env)
    provisioner, image = site.provisioner(), build(new_controller)
    assert 20 * MB < provisioner.engine.inspect(image).size < 30 * MB
    link = site.link(site.host(engine=new_controller))
    link.mark_image_ours("docker", image)
    assert 20 * MB < link.list_removable().removable[0].size < 30 * MB


def test_an_image_that_was_not_unpacked_is_a_failure(site, controller_docker, monkeypatch):
    control_with(monkeypatch, controller_docker.env)
    image = build(controller_docker)
    with new_docker.containerd_dockerd() as daemon:
        # Only the daemon sees this small disk, as if it had filled up after the check.
        snapshots = daemon.folder / "data/containerd/daemon/io.containerd.snapshotter.v1.overlayfs/snapshots"
        inside = ["nsenter", "--mount", "--target", (daemon.folder / "pid").read_text()]
        subprocess.run([*inside, "mount", "-t", "tmpfs", "-o", "size=10m", "small", snapshots], check=True)
        (site.folder / "docker").write_text(
            AS_DOCKER_28.format(docker=new_docker.unpacked() / "usr/bin/docker")
        )
        (site.folder / "docker").chmod(0o755)
        for path in (f"{site.folder}:{daemon.env['PATH']}", daemon.env["PATH"]):
            host = site.host(engine=daemon, runtime="docker", env={"PATH": path})
            with pytest.raises(HostError, match=r"could not load the image .*no space left.*Check its disk"):
                site.deliver(host, image=image)
        subprocess.run([*inside, "mount", "-o", "remount,size=100m", snapshots], check=True)
        plan, ready = site.deliver(host, image=image)
        assert (plan.route, site.run(host, ready, "cat", "/score")) == (Route.SHIP, "score 42")


@pytest.mark.parametrize("by_option", [False, True])
def test_the_disk_is_that_of_the_containerd_which_docker_names(tmp_path_factory, by_option):
    folder = tmp_path_factory.mktemp("c")
    address, config = folder / "socket", folder / "config.toml"
    plugins = json.dumps(["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"])
    config.write_text(
        f'version = 2\n#root = "/no"\nroot = "{folder}/configured"\nstate = "{folder}/state"\n'
        f'disabled_plugins = {plugins}\n[debug]\naddress = "{folder}/debug"\n'
        f'[grpc]\n  address = "{address}"\n'
    )
    options = [f"--root={folder}/optional"] if by_option else []
    argv = ["setpriv", "--pdeathsig", "TERM", new_docker.unpacked() / "usr/bin/containerd", "-c", config]
    docker = Docker()
    docker._info = {  # as Docker 28 gives them
        "DockerRootDir": "/var/lib/docker",
        "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]],
        "Containerd": {"Address": str(address)},
    }
    with subprocess.Popen([*argv, *options], stderr=subprocess.DEVNULL) as containerd:
        try:
            wait.until(address.exists)
            (database,) = folder.glob("*/io.containerd.metadata.v1.bolt")
            assert docker.image_folder() == str(database.parent)
        finally:
            containerd.terminate()


def test_the_disk_of_dockerds_own_containerd(new_host, monkeypatch):
    control_with(monkeypatch, new_host.env)
    assert Docker().image_folder() == str(new_host.folder / "data")
    assert (new_host.folder / "data/containerd/daemon/io.containerd.metadata.v1.bolt").is_dir()
