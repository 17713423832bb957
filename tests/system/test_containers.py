"""No container outlives its trial, whatever happens to its engine, its client or the agent."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.agent.job import leftovers, processes

from ..rig import needs, wait
from ..rig.docker import NO_ENGINES, NOBODY, TINY, Dockerd, host_keys, ordinary_account


@pytest.fixture(scope="module")
def _daemon():
    with Dockerd(settings={"live-restore": True}) as daemon:
        daemon.need(TINY)
        yield daemon


@pytest.fixture
def docker(_daemon):
    yield _daemon
    _daemon("rm", "--force", *_daemon.containers(), check=False)


def use(orch, engine, **env):
    """`box` and `twin` are one machine with two workdirs. `endless` keeps nothing of its environment."""
    keys = host_keys(orch, "box", engine, **env)
    orch.inventory(f"""
        hosts:
          box: {{local: true, {keys}}}
          twin: {{local: true, {keys.replace("hosts/box", "hosts/twin")}}}
        workloads:
          endless: {{command: env -i /bin/sleep 9{int(orch.id, 16)}, image: "{engine.need(TINY)}"}}
          polite: {{command: sh -c 'trap "exit 0" TERM; sleep 9{int(orch.id, 16)} & wait', image: "{TINY}"}}
          short: {{command: env, image: "{TINY}"}}
          native: {{command: "true"}}
        """)


def use_wrapped(orch, docker, cases):
    """With a `docker` command that first tries these cases of sh on its arguments."""
    wrapper = orch.dir / "bin/docker"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\nreal={needs.program("docker")}\ncase "$*" in {cases};; esac\nexec $real "$@"\n'
    )
    wrapper.chmod(0o755)
    use(orch, docker, PATH=f"{wrapper.parent}:{Path(sys.executable).parent}:/usr/bin:/bin")


def find(*words):
    """The processes with all of these arguments."""
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if all(processes.has_argument(pid, word) for word in words)]


def workload(orch):
    return [pid for pid in find(f"9{int(orch.id, 16)}") if not processes.has_argument(pid, "--entrypoint")]


def start(orch, name="endless", *options):
    run = orch.start("run", "--hosts", "box", "--workloads", name, "--trials", 1, *options)
    wait.until(lambda: workload(orch))
    return run


def client(orch):
    (pid,) = find(f"orch.workdir={orch.workdir('box')}", "--entrypoint")
    return pid


def parent(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def kill_the_agent(orch):
    supervisor = parent(client(orch))
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that neither sees the other die
        for pid in (parent(supervisor), supervisor):
            os.kill(pid, number)


def ending(orch, run):
    run.communicate(timeout=200)
    (cell,) = orch.store().cells()
    assert not workload(orch)
    return cell.status, cell.reason


def test_a_container_is_stopped_while_its_daemon_restarts(orch, docker):
    use(orch, docker)
    run = start(orch)
    wait.until(lambda: docker("ps", "--quiet"))  # a daemon gives up a container that it is still starting
    docker.stop()
    try:
        wait.until(lambda: not workload(orch))
    finally:
        docker.start()
    status, reason = ending(orch, run)
    assert (status, "client ended before the container" in reason) == ("failed", True)
    orch("clean", "--yes")
    assert not docker.containers()


def test_a_trial_that_its_daemon_ends_has_no_time_and_clean_says_what_stays(orch):
    with Dockerd() as docker:
        use(orch, docker)
        run = start(orch, "polite")
        wait.until(lambda: docker("ps", "--quiet"))
        docker.stop()
        status, reason = ending(orch, run)
        assert (status, "engine" in reason) == ("failed", True)
        assert "its containers and images stay" in orch("clean", "--yes", expect=1).stderr
        docker.start()
        assert "docker container orch-" in orch("clean", "--yes").stdout
        assert not docker.containers()


def test_a_container_times_out_while_its_daemon_hangs(orch, docker):
    # The supervisor is held until the daemon hangs, however long the container takes to start.
    use_wrapped(orch, docker, '*orch-check-*) ;; "run "*) kill -STOP $PPID')
    run = start(orch, "endless", "--timeout", 1)
    with docker.hung():
        os.kill(parent(client(orch)), signal.SIGCONT)
        wait.until(lambda: not workload(orch))
    assert ending(orch, run)[0] == "timeout"
    assert not docker.containers()


def test_a_cancel_names_the_engine_that_holds_it_up_and_the_container_that_stays(orch, docker):
    fail = f"[ -e {orch.dir}/down ] && {{ mkdir {orch.dir}/hung && sleep 7; exit 1; }}"
    use_wrapped(orch, docker, f'"rm "*) {fail}')
    start(orch, "endless", "--detach").communicate()
    with orch.store().transaction() as db:  # a grace that ends before the engine is given up
        db.execute("UPDATE runs SET plan = json_set(plan, '$.hosts.box.connect_timeout', 5)")
    (orch.dir / "down").touch()
    said = orch("cancel").stderr
    assert "docker has not removed its container" in said and "left-behind" in said
    (cell,) = orch.store().cells()
    assert cell.status == "cancelled" and "by a person" not in cell.reason
    assert "left-behind" in [warning.kind for warning in cell.warnings]
    assert not workload(orch) and docker.containers()


def test_the_container_of_a_killed_agent_is_ended_by_the_next_run_or_keeps_it_off(orch, docker):
    use(orch, docker)
    start(orch, "endless", "--detach").communicate()
    kill_the_agent(orch)
    env = {"PATH": "/usr/bin:/bin", **NO_ENGINES, "ORCH_MACHINE_ID": f"test-{orch.id}-box"}
    with ordinary_account() as sshd:
        orch.use(sshd)
        ours = (orch.dir / "inventory.yaml").read_text()
        orch.inventory(ours.replace("\nhosts:", f"\nhosts:\n  other: {{env: {json.dumps(env)}}}"))
        run_on = ("run", "--workloads", "native", "--trials", 1, "--hosts")
        orch(*run_on, "other", expect=3)
        (cell,) = [cell for cell in orch.store().cells() if cell.host == "other"]
        assert (cell.status, f"process {workload(orch)[0]} " in cell.reason) == ("busy", True)
        orch(*run_on, "twin")
        assert (workload(orch), docker.containers()) == ([], [])
        orch(*run_on, "other")


def test_a_container_that_was_not_removed_is_named_and_clean_does_not_count_it(orch, docker):
    use_wrapped(orch, docker, '"rm "*orch-check-*) ;; "rm "*) echo device is busy >&2; exit 1')
    run = orch("run", "--hosts", "box", "--workloads", "short", "--trials", 1)
    assert "was not removed" in run.stdout + run.stderr
    (name,) = docker.containers()

    cleaned = orch("clean", "--yes", expect=1)
    assert f"{name} stays: device is busy" in cleaned.stderr
    assert f"removed: {cleaned.stdout.count('box  ') - 1}" in cleaned.stderr


def test_a_daemon_that_was_out_of_reach_cannot_start_the_container_later(docker, tmp_path, monkeypatch):
    trial_file = tmp_path / "runs/job/trials/1-0" / leftovers.TRIAL_FILE
    trial_file.parent.mkdir(parents=True)
    trial_file.touch()
    docker("create", "--name", "orch-job-1", f"--mount=type=bind,src={trial_file},dst=/trial", TINY, "env")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    remains = leftovers.remove(leftovers.Footprint("docker", "orch-job-1", str(trial_file.parent)))
    assert (remains.running, "docker does not answer" in remains.container) == (None, True)
    with pytest.raises(AssertionError, match=leftovers.TRIAL_FILE):
        docker("start", "orch-job-1")


def test_asking_the_runtimes_writes_nothing_outside_the_workdir(orch, docker):
    folders = {str(Path(needs.program(name)).parent) for name in ("docker", "podman", "apptainer")}
    env = {"PATH": ":".join([*folders, "/usr/bin:/bin"]), "ORCH_MACHINE_ID": f"test-{orch.id}-box"}
    docker.folder.chmod(0o711)
    os.chown(docker.folder / "socket", 0, NOBODY)  # as if in the docker group
    shm = orch.dir / "shm"
    shm.mkdir()
    shm.chmod(0o1777)
    own_shm = f"""unshare --mount sh -c 'mount --bind {shm} /dev/shm && exec "$@"' sh"""
    with ordinary_account(own_shm) as sshd:
        workdir, temporary = sshd.home / "work", sshd.home / "tmp"
        subprocess.run(["install", "-d", "-o", str(NOBODY), workdir, temporary], check=True)
        env.update(docker.env, TMPDIR=str(temporary))
        orch.use(sshd)
        orch.inventory(f"""
            hosts: {{box: {{workdir: "{workdir}", env: {json.dumps(env)}}}}}
            workloads: {{mine: {{command: "true"}}}}
            """)

        def outside():
            paths = [path for top in (sshd.home, shm) for path in top.rglob("*")]
            return {path for path in paths if workdir not in path.parents} - set(shm.glob("orch-*.lock"))

        before = outside()
        assert orch.json("probe", "--json")["hosts"][0]["runtimes"] == [
            "docker",
            "podman",
            "apptainer",
            "native",
        ]
        orch("doctor", expect=None)
        orch("run", "--workloads", "mine", "--dry-run")
        orch("run", "--workloads", "mine", "--runtime", "native", "--trials", 1)
        assert outside() == before
        assert not list(workdir.glob("agent/*.part"))
        wait.until(lambda: not processes.marked("XDG_RUNTIME_DIR", str(workdir)))

        (sshd.home / ".config/containers/containers.conf").write_text('[engine]\nruntime="missing"\n')
        orch.inventory((orch.dir / "inventory.yaml").read_text().replace('"PATH": "', '"PATH": "/new:'))
        assert "podman" not in orch.json("probe", "--json")["hosts"][0]["runtimes"]
