"""Any account can write the lock file's list of trials, so it must lead to nothing else."""

import json
import subprocess

import pytest

from orchestrator.agent import runtimes
from orchestrator.agent.home import WORKDIR_VARIABLE
from orchestrator.agent.job import processes
from orchestrator.agent.job.leftovers import TRIAL_FILE, Footprint
from orchestrator.agent.job.roster import Roster
from orchestrator.agent.lock import TRIALS

from ..rig import wait

JOB = "0123456789abcdef-01234567"
PLACE = f"runs/{JOB}/trials/1-0"


@pytest.fixture
def end(tmp_path, monkeypatch):
    """Takes over a lock file that lists one trial, after a damaged line. Docker is out of reach."""
    monkeypatch.setenv(WORKDIR_VARIABLE, str(tmp_path / "ours"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")

    def end(scratch, runtime="native", container=f"orch-{JOB}-1"):
        entry = json.dumps(Footprint(runtime, container, str(scratch)).to_json())
        (tmp_path / "lock").write_text(" " * TRIALS.start + f"[\n{entry}\n")
        with open(tmp_path / "lock", "r+") as lock:
            roster = Roster()
            roster.take_over(lock.fileno())
            return roster.end_survivors()

    return end


@pytest.mark.parametrize(("place", "spared"), [(PLACE, False), ("runs", True)])
def test_only_the_processes_of_a_trial_are_killed(end, tmp_path, place, spared):
    env = {"ORCH_RESULT": f"{tmp_path / place}/result.jsonl"}
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env=env) as process:
        wait.until(lambda: processes.marked("ORCH_RESULT", env["ORCH_RESULT"]))
        assert end(tmp_path / place) is None
        assert (process.poll() is None) == spared


def test_only_the_container_of_a_trial_is_removed(end, tmp_path, monkeypatch):
    removed = []
    monkeypatch.setattr(runtimes.get("docker"), "remove", removed.append)
    end(tmp_path / "runs/db/trials/1-0", "docker", "orch-db-1")
    end(tmp_path / PLACE, "docker", "postgres")
    end(tmp_path / PLACE, "docker")
    assert removed == [f"orch-{JOB}-1"]


@pytest.mark.parametrize(
    ("workdir", "spared"), [("ours", False), ("theirs", True), ("ours/runs/../..", True)]
)
def test_no_file_outside_our_workdir_is_removed(end, tmp_path, workdir, spared):
    scratch = tmp_path / workdir / PLACE
    scratch.mkdir(parents=True)
    (scratch / TRIAL_FILE).touch()
    assert end(scratch) is None
    assert (scratch / TRIAL_FILE).exists() == spared


def test_another_workdirs_file_does_not_keep_the_machine_busy(end, tmp_path):
    (tmp_path / PLACE / TRIAL_FILE).mkdir(parents=True)
    assert end(tmp_path / PLACE, "docker") is None


def test_text_that_is_no_path_is_passed_over(end):
    assert end(f"/\ud800/{PLACE}") is None


@pytest.mark.parametrize(
    ("mount", "counts"),
    [
        (f"/w/{PLACE} /w/{PLACE} rw - ext4 /dev/vda rw", True),
        (f"/w/{PLACE}//deleted /w/{PLACE} rw - ext4 /dev/vda rw", True),
        (f"/ /w/{PLACE} rw - nfs4 server:/w/{PLACE} rw", True),
        (f"/{PLACE} /w/{PLACE} rw - fuse.sshfs server: rw", True),
        (f"/ /w/{PLACE} rw master:7 - fuse.sshfs server: rw", False),
        (f"/ /mnt rw master:7 - fuse.sshfs server:/{PLACE} rw", False),
    ],
)
def test_a_mount_that_any_user_can_show_to_all_marks_no_container(monkeypatch, mount, counts):
    monkeypatch.setattr(processes, "_each", lambda *_: [(0, f"36 35 0:50 {mount}\n".encode())])
    assert Footprint("docker", "name", f"/w/{PLACE}").inside() == ([0] if counts else [])
