"""Collecting and cancelling through a Slurm login node, and on a group."""

import signal

import pytest

from ..rig.disks import Disk
from ..rig.hardware import program
from ..rig.slurm import Slurm, require
from ..rig.sshd import Relay
from ..rig.trials import assert_nothing_left, processes_of, stored
from ..rig.wait import until
from .test_groups import ALLREDUCE


@pytest.fixture
def disk(orch):
    with Disk(orch.dir / "hosts") as mounted:
        yield mounted


@pytest.fixture
def slurm(disk):
    """Its nodes see only what was mounted before it started."""
    require()
    with Slurm() as running:
        yield running


def set_timeout(orch, host, seconds):
    with orch.store().transaction() as db:
        db.execute(f"UPDATE runs SET plan = json_set(plan, '$.hosts.{host}.connect_timeout', ?)", [seconds])


def inventory(orch, slurm, settings=""):
    """Gives the file whose presence makes scancel fail."""
    broken = orch.dir / "broken"
    script = f'[ -e {broken} ] && echo "no contact" >&2 && exit 1; exec {slurm.bin}/scancel "$@"'
    program(orch.dir / "bin", "scancel", script)
    keys = slurm.host_keys(orch, settings, PATH=f"{orch.dir / 'bin'}:{slurm.env['PATH']}")
    workload = f"{{command: 'touch {orch.dir}/began{{s}}; sleep {{s}}', params: {{s: [0, 600]}}}}"
    orch.inventory(f"hosts: {{hpc: {{local: true, {keys}}}}}\nworkloads: {{w: {workload}}}")
    return broken


def test_a_slurm_job_stays_cancellable_while_scancel_fails_and_the_workdir_is_read_only(orch, disk, slurm):
    broken = inventory(orch, slurm)
    orch("run", "--detach", "--trials", 1, "--workloads", "w")
    until((orch.dir / "began600").exists)
    disk.make_read_only()
    broken.touch()
    assert "scancel failed" in orch("cancel", expect=3).stderr
    assert slurm.jobs()
    broken.unlink()
    orch("cancel")
    assert not slurm.jobs()
    assert [(cell.status, len(cell.values)) for cell in stored(orch)] == [("ok", 1), ("cancelled", 0)]


def test_a_group_is_not_called_stopped_while_a_follower_does_not_answer(orch, sshd):
    orch.use(sshd)
    with Relay(sshd.port) as relay:
        hosts = f"a: {{{orch.host_keys('a')}}}, b: {{port: {relay.port}, {orch.host_keys('b')}}}"
        orch.inventory(f"hosts: {{{hosts}}}\ngroups: {{pair: 'a,b'}}")
        orch(*ALLREDUCE, "--hosts", "pair", "--set", "seconds=600", "--detach")
        until(lambda: sum("job.supervisor" in command for command in processes_of(orch.dir).values()) == 2)
        relay.freeze()
        set_timeout(orch, "b", 0.5)
        assert "pair: b: " in orch("cancel", expect=3).stderr
        assert "has not ended on pair" in orch("runs").stderr
        relay.resume()
        set_timeout(orch, "b", 20)
        orch("cancel")
    assert [cell.status for cell in stored(orch)] == ["cancelled"]
    assert_nothing_left(orch)


def test_a_probing_job_that_could_not_be_withdrawn_is_told_of_and_tried_again(orch, disk, slurm):
    broken = inventory(orch, slurm, "options: [--hold]")
    broken.touch()
    run = orch.start("run", "--", "true")
    until(lambda: list(disk.path.glob("*/runs/*/submitted")))
    disk.make_read_only()
    run.send_signal(signal.SIGINT)
    assert "scancel --name=" in run.communicate()[1]
    assert "again later" in orch("cancel", expect=3).stderr
    assert slurm.jobs()
    broken.unlink()
    orch("cancel")
    assert not slurm.jobs()


def test_a_follower_that_cannot_start_fails_the_cell_and_leaves_nothing(orch, sshd):
    orch.use(sshd)
    hosts = ", ".join(f"{name}: {{{orch.host_keys(name)}}}" for name in "ab")
    orch.inventory(f"hosts: {{{hosts}}}\ngroups: {{pair: 'a,b'}}")
    with Disk(orch.workdir("b") / "runs") as disk:
        disk.make_read_only()
        assert "has not ended" not in orch(*ALLREDUCE, "--hosts", "pair", expect=1).stderr
    (cell,) = stored(orch)
    assert cell.status == "failed" and cell.reason.startswith("b: ")
    assert_nothing_left(orch)
