"""A user's Dockerfile gives the same image with every real builder, or a clear error."""

import json
from dataclasses import replace

import pytest

from orchestrator.agent.install.tarstream import Member, tar_chunks
from orchestrator.environments import contexts, dockerfiles
from orchestrator.environments.environment import Route
from orchestrator.errors import HostError

from ..rig import new_docker
from ..rig.docker import TINY, host_keys
from ..rig.new_docker import control_with

OPTIONS = f"""FROM {TINY}
COPY --chmod=755 say /say
RUN --mount=type=bind,source=say,target=/mounted cat /mounted >/copied
"""
HEREDOCS = f"""FROM {TINY}
RUN <<EOF
echo score 42 >/score
EOF
"""
EVERYTHING = OPTIONS + "RUN <<EOF\n/say >/ran\nEOF\nCOPY <<EOF /written\ninline\nEOF\n"


def deliver(site, host, dockerfile, **files):
    files = {"say": "echo hello\n", **files}
    for name, text in {"Dockerfile": dockerfile, **files}.items():
        (site.folder / name).write_text(text)
    return site.deliver(host, dockerfile="Dockerfile", files=list(files))


def assert_built_right(site, host, ready):
    assert site.run(host, ready, "cat", "/ran", "/written", "/copied") == "hello\ninline\necho hello"


def test_a_heredoc_runs_although_an_image_that_skipped_it_is_there(
    orch, sshd, site, new_controller, new_host
):
    (site.folder / "Dockerfile").write_text(HEREDOCS)
    plan = site.describe(site.host(engine=new_host), dockerfile="Dockerfile")[2]
    old_name = contexts.built_name(replace(plan.context, features=[]), "x86_64")
    new_host.need(TINY)
    with pytest.MonkeyPatch.context() as patch:
        for daemon in (new_controller, new_host):
            patch.setitem(daemon.env, "DOCKER_BUILDKIT", "0")
            daemon.build(old_name, HEREDOCS)
    assert new_host("run", "--rm", old_name, "sh", "-c", "cat /score || echo skipped") == "skipped"

    orch.use(sshd)
    orch.env.update(new_controller.env)
    orch.inventory(f"""
        hosts:
          box: {{{host_keys(orch, "box", new_host)}}}
        workloads:
          mine: {{command: cat /score, dockerfile: Dockerfile, metric: {{pattern: 'score (\\d+)'}}}}
        """)
    orch("run", "--workloads", "mine", "--trials", "1")
    assert [cell["value"] for cell in orch.cells()] == [42]


@pytest.mark.parametrize("kind", ["host_docker", "podman"])
def test_the_controller_builds_for_a_host_that_cannot(site, new_controller, kind, request, monkeypatch):
    host = site.host(engine=request.getfixturevalue(kind))
    control_with(monkeypatch, new_controller.env)
    plan, ready = deliver(site, host, EVERYTHING)
    assert plan.route is Route.SHIP
    assert_built_right(site, host, ready)


def test_the_host_builds_for_a_controller_that_cannot(site, controller_docker, new_host, monkeypatch):
    # The user has chosen a builder of the kind that keeps its results to itself.
    env = new_docker.client(site.folder / "client")
    with monkeypatch.context() as patch:
        patch.setattr(new_host, "env", {**new_host.env, **env})
        new_host("buildx", "create", "--name", "apart", "--driver", "docker-container", "--use")
    (site.folder / "client/config.json").write_text(json.dumps({"aliases": {"builder": "buildx"}}))
    host = site.host(engine=new_host, env={**env, "BUILDX_BUILDER": "apart"})
    new_host.need(TINY)
    control_with(monkeypatch, controller_docker.env)
    plan, ready = deliver(site, host, EVERYTHING)
    assert "build on the host, since on the controller `COPY --chmod` in line 2" in plan.summary
    assert_built_right(site, host, ready)


@pytest.mark.parametrize(
    ("kind", "buildkit", "said"),
    [
        ("new_host", "0", "needs BuildKit, but DOCKER_BUILDKIT turns it off. On the host, unset"),
        ("new_host", "", "needs BuildKit, but the buildx plugin is missing. On the host, install"),
        ("host_docker", "1", r"needs Docker 23.0, not 20.10.*On the host, upgrade Docker"),
        ("podman", "", r"needs Podman 5.1, not 4.3.*On the host, upgrade Podman"),
    ],
)
def test_a_builder_that_would_skip_a_heredoc_is_refused(site, kind, buildkit, said, request):
    engine = request.getfixturevalue(kind)
    engine.need(TINY)
    env = new_docker.client(site.folder / "client", buildx=buildkit != "")
    with pytest.raises(HostError, match=f"`RUN <<` in line 2 of the Dockerfile {said}"):
        host = site.host(engine=engine, env={**env, "DOCKER_BUILDKIT": buildkit}, runtime=engine.program)
        deliver(site, host, HEREDOCS)
    assert engine.images() == {TINY}


def test_a_run_on_a_volume_prefers_buildkit_but_does_without(site, new_controller, monkeypatch):
    dockerfile = f"FROM {TINY}\nWORKDIR /data\nVOLUME /data\nRUN echo kept >a\n"
    found = dockerfiles.features(dockerfile)
    for buildkit, left in (("", "kept"), ("0", "dropped")):
        with monkeypatch.context() as patch:
            control_with(patch, {**new_controller.env, "DOCKER_BUILDKIT": buildkit})
            context = tar_chunks([Member.of("Dockerfile", dockerfile.encode())])
            site.provisioner().engine.build(left, context, found)
        assert new_controller("run", "--rm", left, "sh", "-c", "cat a || echo dropped") == left

    host = site.host(engine=new_controller, env={"DOCKER_BUILDKIT": "0"})
    assert deliver(site, host, dockerfile)[0].route is Route.BUILD


def test_image_build_refuses_on_a_controller_without_buildkit(orch, new_controller):
    (orch.dir / "Dockerfile").write_text(HEREDOCS + "ENV EDITION=2\n")
    orch.env.update(new_controller.env, DOCKER_BUILDKIT="0")
    orch.inventory(f"""
        hosts:
          box: {{local: true, {host_keys(orch, "box")}}}
        workloads:
          mine: {{command: cat /score, dockerfile: Dockerfile}}
        """)
    before = new_controller.images()
    assert "On the controller, unset" in orch("image", "build", "--workloads", "mine", expect=1).stderr
    assert new_controller.images() == before


def test_podman_reads_a_context_as_docker_does(site, podman):
    podman.need(TINY)
    host = site.host(engine=podman, runtime="podman")
    dockerfile = OPTIONS + 'SHELL ["env", "VIA=shell", "sh", "-c"]\nRUN echo $VIA $(/say) >/ran\n'
    _, ready = deliver(site, host, dockerfile, **{".dockerignore": "say\n"})
    assert site.run(host, ready, "cat", "/ran", "/copied") == "shell hello\necho hello"
    with pytest.raises(HostError, match="Podman would build the Containerfile"):
        deliver(site, host, dockerfile, Containerfile=f"FROM {TINY}\n")
