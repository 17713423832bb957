"""How Slurm ends or holds up a job: all in one run, so that its slow timers run side by side."""

import time

import pytest

from orchestrator.agent.cluster import slurm as agent
from orchestrator.agent.cluster import slurm_queue
from orchestrator.agent.cluster.slurm_queue import State
from orchestrator.agent.job.folder import JobFolder
from orchestrator.agent.protocol.job import SlurmSettings

from ..rig import wait
from ..rig.hardware import program
from ..rig.slurm import Slurm, require

HOSTS = {
    "late": "nodelist: n1",
    "outranked": "nodelist: n2",
    "broken": "nodelist: 'n[3-4]'",
    "greedy": "nodelist: n5, options: [--mem=200]",
    "unwanted": "nodelist: n6",
    "suspended": "nodelist: n7",
}
WORK = """\
cd "$SIGNS"
case $(hostname) in
n5) exec python3 -c 'import time; held = b"x" * 400_000_000; time.sleep(600)' ;;
n7) if [ -e n7 ]; then echo score 2; else touch n7; trap "echo score 1; exit" CONT; sleep 600 & wait; fi ;;
*) touch $(hostname); sleep 600 ;;
esac
"""


def test_each_ending_gives_its_true_status(orch):
    require()
    (orch.dir / "work.sh").write_text(WORK)
    with Slurm(count=7, memory_check=1) as slurm:
        hosts = {name: f"partition: spare, {settings}" for name, settings in HOSTS.items()}
        keys = {
            name: slurm.host_keys(orch, settings, SIGNS=str(orch.dir)) for name, settings in hosts.items()
        }
        metric = "{name: score, pattern: 'score (.)', unit: x, higher_is_better: true}"
        work = f"{{command: sh work.sh, files: [work.sh], metric: {metric}}}"
        lines = "".join(f"  {name}: {{local: true, {text}}}\n" for name, text in keys.items())
        orch.inventory(f"hosts:\n{lines}workloads:\n  work: {work}\n")
        process = orch.start("run", "--trials", 1, "--workloads", "work")

        def job_on(node):
            wait.until((orch.dir / node).exists)
            return slurm.jobs(f"--nodelist={node}", "--states=RUNNING")[0]

        jobs = {node: job_on(node) for node in ("n1", "n2", "n3", "n6", "n7")}
        queries, started = slurm.calls("squeue"), time.monotonic()
        slurm("scontrol", "update", f"JobId={jobs['n1']}", "EndTime=now+1")
        slurm.occupy("n2", partition="urgent")
        slurm("scontrol", "update", "NodeName=n4", "State=DOWN", "Reason=smoke")
        slurm("scancel", jobs["n6"])
        slurm("scontrol", "suspend", jobs["n7"])
        slurm("scontrol", "resume", jobs["n7"])
        assert process.wait(200) == 1
        assert slurm.calls("squeue") - queries <= 6 + (time.monotonic() - started) / 10

    cells = {cell["host"]: cell for cell in orch.cells()}
    expected = {
        "late": ("timeout", "time limit"),
        "outranked": ("cancelled", "pre-empted"),
        "broken": ("failed", "a node failed"),
        "greedy": ("failed", "out of memory"),
        "unwanted": ("cancelled", "someone cancelled"),
    }
    for name, (status, words) in expected.items():
        assert (name, cells[name]["status"]) == (name, status) and words in cells[name]["reason"], cells[name]
    assert cells["suspended"]["value"] == 2  # the trial that stood still is not kept


@pytest.mark.parametrize(
    ("state", "output", "status", "words"),
    [
        ("OUT_OF_MEMORY", "", "failed", "out of memory"),
        ("FAILED", "error: Detected 1 oom-kill event(s) in StepId=7.batch", "failed", "out of memory"),
        ("UNKNOWN", "*** JOB 7 ON n1 CANCELLED AT 9:00 DUE TO TIME LIMIT ***\n1\n2\n3\n", "timeout", "limit"),
        ("FAILED", "no room in the machine room", "failed", "no room"),
        ("FAILED", None, "failed", "shared `workdir:`"),
        ("UNKNOWN", None, "failed", "did not answer the submission"),
    ],
)
def test_endings_that_need_cgroups_or_a_forgotten_job(monkeypatch, tmp_path, state, output, status, words):
    monkeypatch.setenv("ORCH_WORKDIR", str(tmp_path))
    (tmp_path / "runs/job").mkdir(parents=True)
    if output is not None:
        (tmp_path / "runs/job/agent.log").write_text(output)
    found = agent._ending(JobFolder("job"), State(state))
    assert found[0] == status and words in found[1]


def test_an_sbatch_that_hangs_may_have_submitted_and_is_not_repeated(monkeypatch, tmp_path):
    monkeypatch.setenv("ORCH_WORKDIR", str(tmp_path))
    monkeypatch.setenv("PATH", program(tmp_path / "bin", "sbatch", "exec sleep 600"))
    (tmp_path / "runs/job").mkdir(parents=True)
    asked, ask = [], slurm_queue.ask
    monkeypatch.setattr(
        slurm_queue, "ask", lambda *argv, timeout: asked.append(argv) or ask(*argv, timeout=0.1)
    )
    settings = SlurmSettings(options=["--mem=1G"])  # or the real scontrol would look for a cluster
    for _ in range(2):
        slurm_queue.submit_once(JobFolder("job"), "cluster.allocation", settings, 1)
    assert len(asked) == 1 and not (tmp_path / "runs/job/submitted").exists()
