"""Collecting and cancelling through a Slurm login node, and on a group."""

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


def test_a_slurm_job_stays_cancellable_while_scancel_fails_and_the_workdir_is_read_only(orch, disk, slurm):
    broken = orch.dir / "broken"
    script = f'[ -e {broken} ] && echo "no contact" >&2 && exit 1; exec {slurm.bin}/scancel "$@"'
    program(orch.dir / "bin", "scancel", script)
    keys = slurm.host_keys(orch, PATH=f"{orch.dir / 'bin'}:{slurm.env['PATH']}")
    workload = f"{{command: 'touch {orch.dir}/began{{s}}; sleep {{s}}', params: {{s: [0, 600]}}}}"
    orch.inventory(f"hosts: {{hpc: {{local: true, {keys}}}}}\nworkloads: {{w: {workload}}}")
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
