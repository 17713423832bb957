"""Images travel from a real Docker daemon, through sshd, into a second daemon and into Podman."""

import gzip
import importlib
import io
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.agent.errors import AgentError
from orchestrator.agent.install import decompress
from orchestrator.agent.protocol.record import parse_as, to_json
from orchestrator.agent.runtimes.docker import Docker
from orchestrator.environments.engine import Engine
from orchestrator.environments.environment import Route
from orchestrator.environments.leases import Delivery
from orchestrator.environments.sharing import Meter, Shared
from orchestrator.environments.waiting import Waiter
from orchestrator.errors import HostError, Unreachable
from orchestrator.remote.client import Agent

from ..rig.docker import TINY

MB = 10**6


@pytest.fixture
def controller(site, controller_docker, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", controller_docker.env["DOCKER_HOST"])
    return controller_docker


@pytest.fixture(params=["docker", "podman"])
def engine(request):
    return request.getfixturevalue({"docker": "host_docker", "podman": "podman"}[request.param])


def build(controller, top=b"one"):
    """Under `top` lie 3 MB that cannot be compressed and 20 MB that can."""
    files = {"noise": random.Random(0).randbytes(3 * MB), "text": b"0123456789" * 2 * MB, "top": top}
    return controller.build("app:latest", f"FROM {TINY}\nCOPY noise text /\nCOPY top /\n", files)


def test_only_what_the_host_lacks_is_sent(site, controller, engine):
    host, image = site.host(engine=engine), build(controller)
    plan, first = site.deliver(host, image=image)
    assert (plan.runtime, plan.route) == (engine.program, Route.SHIP)
    assert "ship 3 of 3 layers, at most" in plan.summary
    assert 3 * MB < first.bytes_sent < 8 * MB
    assert first.digest == controller("image", "inspect", "-f", "{{.Id}}", image)
    assert site.run(host, first, "cat", "/top") == "one"

    plan, second = site.deliver(host, image=image)
    assert (plan.route, second.bytes_sent, second.digest) == (Route.PRESENT, 0, first.digest)

    plan, third = site.deliver(host, image=build(controller, top=b"two"))
    assert "ship 1 of 3 layers" in plan.summary
    assert 0 < third.bytes_sent < 10_000
    assert site.run(host, third, "cat", "/top") == "two"
    assert site.run(host, first, "cat", "/top") == "one"


def test_the_hosts_own_image_of_that_name_is_left_alone(site, controller, host_docker):
    host_docker.build("app:latest", f"FROM {host_docker.need(TINY)}\nCOPY top /\n", {"top": b"theirs"})
    host = site.host(engine=host_docker)
    _, ready = site.deliver(host, image=build(controller))
    assert site.run(host, ready, "cat", "/top") == "one"
    assert host_docker("run", "--rm", "app:latest", "cat", "/top") == "theirs"


def test_several_hosts_share_one_export(site, controller, host_docker, podman, monkeypatch):
    exports, save = [], Engine.save
    monkeypatch.setattr(Engine, "save", lambda self, image: exports.append(image) or save(self, image))
    image, provisioner = build(controller), site.provisioner()
    hosts = [site.host("a", host_docker), site.host("b", podman)]
    with ThreadPoolExecutor() as pool:
        results = list(
            pool.map(lambda host: site.deliver(host, image=image, provisioner=provisioner)[1], hosts)
        )
    assert [ready.runtime for ready in results] == ["docker", "podman"]
    assert len(exports) == 1

    host_docker.empty()
    plan, ready = site.deliver(hosts[0], image=image)
    assert "at most" not in plan.summary
    assert ready.bytes_sent > 3 * MB
    assert len(exports) == 1, "a later run uses the compressed layers again"


def test_a_cut_link_leaves_no_image(site, controller, engine, monkeypatch):
    host, image = site.host(engine=engine, runtime=engine.program), build(controller)
    link, provisioner, plan = site.describe(host, image=image)

    def cut_before_the_end(self, chunks):
        yield from list(chunks)[:-2]
        link.link.close()

    with monkeypatch.context() as patch, pytest.raises(Unreachable):
        patch.setattr(Meter, "count", cut_before_the_end)
        provisioner.deliver(link, host, plan, print)
    plan, ready = site.deliver(host, image=image)
    assert plan.route is Route.SHIP
    assert site.run(host, ready, "cat", "/top") == "one"


def test_a_damaged_cache_is_filled_again(site, controller, host_docker):
    host, image = site.host(engine=host_docker), build(controller)
    site.deliver(host, image=image)
    host_docker.empty()
    biggest = max((site.folder / "cache/layers").iterdir(), key=os.path.getsize)
    with biggest.open("r+b") as file:
        file.seek(MB)
        file.write(b"rot")
    _, ready = site.deliver(host, image=image)
    assert site.run(host, ready, "cat", "/top") == "one"


class DirectLink:
    """Calls the agent in this process, so that a test can change what kind of host it is."""

    def __init__(self, link):
        self._link, self.interrupted_by, self.close = link, link.interrupted_by, link.close

    def request(self, function, arguments, body, silence, within):
        if function.startswith("install.lease."):  # a lease ends its process with the link
            return self._link.request(function, arguments, body, silence, within)
        module, _, name = function.rpartition(".")
        function = getattr(importlib.import_module("orchestrator.agent." + module), name)
        types = function.__annotations__
        arguments = {key: parse_as(types[key], function.__module__, arguments[key]) for key in arguments}
        if body is not None:
            arguments["body"] = io.BytesIO(b"".join(body))
        try:
            return to_json(function(**arguments))
        except AgentError as error:
            raise HostError(str(error)) from None


@pytest.fixture
def ship(site, controller, host_docker, monkeypatch):
    provisioner = site.provisioner()
    assert provisioner.engine.arch()
    monkeypatch.setenv("DOCKER_HOST", host_docker.env["DOCKER_HOST"])
    monkeypatch.setenv("ORCH_WORKDIR", str(site.folder / "box"))

    host = site.host()
    to = Delivery(Agent(DirectLink(site.link(host).link)), host, Waiter(site.said.append), Shared())

    def send(top):
        image = provisioner.engine.inspect(build(controller, top))
        sent = provisioner.shipper.ship(to, "docker", "localhost/orch:test", image)
        assert host_docker("run", "--rm", "localhost/orch:test", "cat", "/top") == top.decode()
        return sent

    return send


def test_a_host_without_zstd_gets_gzip(ship, site, monkeypatch):
    monkeypatch.setattr(decompress, "_libzstd", lambda: None)
    assert 3 * MB < ship(b"one") < 8 * MB
    assert list((site.folder / "cache/layers").glob("*.gzip"))


def test_a_runtime_that_needs_whole_archives_has_its_layers_kept(ship, host_docker, monkeypatch):
    monkeypatch.setattr(Docker, "shared_layers", lambda self, layers: None)
    assert ship(b"one") > 3 * MB
    host_docker.empty()
    assert ship(b"two") < 10_000


def test_a_refused_partial_archive_is_followed_by_the_whole(ship, site, monkeypatch):
    monkeypatch.setattr(Docker, "shared_layers", lambda self, layers: 2)
    assert ship(b"one") > 3 * MB
    assert "shipping the whole image" in site.said[-1]


def test_free_space_is_checked_first(ship, host_docker, monkeypatch):
    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10 * MB))
    with pytest.raises(HostError, match=r"has 10 MB free, and \d+ MB is needed"):
        ship(b"one")
    assert not host_docker.images()


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.binary(max_size=64), st.sampled_from([0, 1, 2**14, 2**15]), st.integers(1, 500), st.booleans())
def test_decoding_gives_all_or_an_error(unit, repeats, step, use_zstd):
    data = unit.ljust(64, b"x") * repeats  # whole multiples of the output buffer too
    codec = decompress.best_codec() if use_zstd else "gzip"
    packed = zstandard.compress(data) if codec == "zstd" else gzip.compress(data)
    pieces = [packed[start : start + step] for start in range(0, len(packed), step)]
    assert b"".join(decompress.DECODERS[codec](pieces)) == data
    with pytest.raises(decompress.Damaged):
        list(decompress.DECODERS[codec]([packed[:-1]]))
