"""No error closes a host that has work or results on it, and `cancel` succeeds only by stopping the work."""

import contextlib
import os
import shutil
import signal
import sys

import pytest

from orchestrator.agent.job import journal

from ..rig.disks import Disk
from ..rig.trials import Gate, assert_nothing_left, parent_of, processes_of, stored
from ..rig.wait import until

TWO_CELLS = "workloads: {w: {command: './gate.sh {how}', files: [gate.sh], params: {how: [pass, wait]}}}"
RUN = ("run", "--trials", 1, "--workloads", "w")
FIRST_KEPT = [("ok", 1), ("cancelled", 0)]


@pytest.fixture
def disk(orch):
    with Disk(orch.workdir("box")) as mounted:
        yield mounted


@pytest.fixture
def gate(orch):
    gate = Gate(orch)
    orch.inventory(f"hosts: {{box: {{local: true, {orch.host_keys('box')}}}}}\n{TWO_CELLS}")
    yield gate
    gate.open()


def outcomes(orch):
    return [(cell.status, len(cell.values)) for cell in stored(orch)]


def detach(orch, gate, finish=False):
    """Leaves the host in its second trial, or at its end."""
    orch(*RUN, "--detach")
    trial = gate.await_start(2)
    if finish:
        gate.open()
        until(lambda: not processes_of(orch.dir))
    return trial


def test_a_read_only_workdir_is_collected_and_its_folder_left_to_clean(orch, disk, gate):
    detach(orch, gate, finish=True)
    assert "`orch attach 0001`" in orch("clean", "--dry-run").stdout
    disk.make_read_only()
    assert "Mend its disk, then run `orch clean`" in orch("attach").stderr
    assert outcomes(orch) == [("ok", 1)] * 2
    disk.mend()
    assert "attach" not in orch("clean", "--yes").stdout
    assert_nothing_left(orch)


@pytest.mark.parametrize("fault", [Disk.use_up_inodes, Disk.use_up_bytes, Disk.make_read_only])
def test_cancel_needs_no_write_not_even_for_a_new_agent(orch, disk, gate, fault):
    detach(orch, gate)
    (bundle,) = disk.path.glob("agent/*")
    bundle.rename(bundle.with_name("0" * 16))  # as after an upgrade
    fault(disk)
    orch("cancel")
    assert not gate.survivors()
    assert outcomes(orch) == FIRST_KEPT
    assert "cancelled" in orch("runs").stdout


def test_a_workdir_that_turns_read_only_is_named_as_the_cause(orch, disk, gate):
    orch("run", "--trials", 2, "--detach", "--", "./gate.sh")
    gate.await_start()
    disk.make_read_only()
    gate.open()
    for command in (["attach"], ["run", "--retry", "last"]):
        assert f"the disk is read-only at {disk.path}. Mend it" in orch(*command, expect=1).stderr


def test_a_job_that_runs_out_of_inodes_keeps_its_finished_trial(orch, gate):
    # It takes one of the trial's own inodes too, which the next trial would otherwise get back.
    fill = "rm $ORCH_TRIAL; i=0; while true > f$i; do i=$((i+1)); done; true"
    with Disk(orch.workdir("box"), "size=64m,nr_inodes=1000"):
        orch("run", "--trials", 3, "--", fill, expect=1)
        assert_nothing_left(orch)
    (cell,) = stored(orch)
    assert "the disk is full" in cell.reason
    assert cell.trials[0].status == "ok"


@contextlib.contextmanager
def workdir_is_away(orch):
    """As before its disk is mounted."""
    workdir, aside = orch.workdir("box"), orch.dir / "aside"
    workdir.rename(aside)
    yield "is gone"
    shutil.rmtree(workdir)
    aside.rename(workdir)


@contextlib.contextmanager
def journal_is_unreadable(orch):
    (path,) = orch.workdir("box").glob("runs/*/journal")
    path.rename(orch.dir / "aside")
    path.mkdir()
    yield "Is a directory"
    path.rmdir()
    (orch.dir / "aside").rename(path)


def test_a_host_that_answers_with_an_error_is_collected_once_it_is_mended(orch, gate):
    detach(orch, gate, finish=True)
    faults = (workdir_is_away, journal_is_unreadable)
    for fault in faults:
        with fault(orch) as cause:
            said = orch("attach", expect=1).stderr
            assert cause in said and "`orch attach 0001`" in said
    for fault in faults:
        with fault(orch):
            assert "was not collected" in orch("cancel").stderr
            assert "has not ended on box" in orch("runs").stderr
    orch("attach")
    assert outcomes(orch) == [("ok", 1)] * 2
    assert_nothing_left(orch)


def test_a_host_whose_python_has_gone_is_stopped_once_it_is_back(orch, gate, sshd):
    orch.use(sshd)
    python = orch.dir / "bin/python3"
    python.parent.mkdir()
    python.symlink_to(os.path.realpath(sys.executable))
    for name in ("sh", "env", "setsid", "sleep"):
        (python.parent / name).symlink_to(shutil.which(name))
    keys = orch.host_keys("box", PATH=str(python.parent)).replace(sys.executable, str(python))
    orch.inventory(f"hosts: {{box: {{{keys}}}}}\n{TWO_CELLS}")
    detach(orch, gate)
    python.rename(orch.dir / "aside")
    assert "no python3" in orch("attach", expect=1).stderr
    assert "Could not stop box" in orch("cancel", expect=3).stderr
    assert gate.survivors()
    (orch.dir / "aside").rename(python)
    orch("cancel")
    assert not gate.survivors()
    assert outcomes(orch) == FIRST_KEPT


def test_a_refused_record_costs_only_its_own_trial(orch, gate):
    detach(orch, gate, finish=True)
    (path,) = orch.workdir("box").glob("runs/*/journal")
    records = journal.read(path, 0)[0]
    next(record for record in records if record["kind"] == "trial")["seconds"] = -1
    path.write_bytes(b"".join(map(journal.encode, records)))
    orch("attach", expect=1)
    assert outcomes(orch) == [("failed", 0), ("ok", 1)]
    assert "left out" in stored(orch)[0].reason


def test_cancel_kills_an_agent_that_does_not_listen(orch, gate):
    trial = detach(orch, gate)
    with orch.store().transaction() as db:
        db.execute("UPDATE runs SET plan = json_set(plan, '$.hosts.box.connect_timeout', 6)")
    os.kill(parent_of(parent_of(trial)), signal.SIGSTOP)
    assert "stopping for" in orch("cancel").stderr
    assert not gate.survivors()
    assert outcomes(orch) == FIRST_KEPT


def test_cancel_stops_the_hosts_of_a_suspended_controller_that_has_the_store_locked(orch, gate):
    hosts = ", ".join(f"{name}: {{local: true, {orch.host_keys(name)}}}" for name in ("box", "next"))
    orch.inventory(f"hosts: {{{hosts}}}\n{TWO_CELLS}\nsuites: {{s: {{workloads: [w], hosts_at_once: 1}}}}")
    run = orch.start("run", "--trials", 1, "--suite", "s")
    gate.await_start(2)
    until(lambda: ("ok", 1) in outcomes(orch))
    with orch.store().transaction():  # in its stead, as no test can time a signal so well
        run.send_signal(signal.SIGSTOP)
        try:
            said = orch("cancel").stderr
            assert not gate.survivors()
        finally:
            run.send_signal(signal.SIGCONT)
    assert "may be suspended" in said and "orch attach" not in said and "--forget" not in said
    assert run.wait() == 3
    assert len(gate.pids("started")) == 2
    assert sorted(outcomes(orch)) == [("cancelled", 0)] * 3 + [("ok", 1)]
    assert "cancelled" in orch("runs").stdout
    assert_nothing_left(orch)


def test_ctrl_c_stops_the_work_although_the_store_is_locked(orch, gate):
    run = orch.start(*RUN)
    gate.await_start(2)
    with orch.store().transaction():
        run.send_signal(signal.SIGINT)
        assert run.wait() == 1
    assert not gate.survivors()
    assert "The work has stopped" in run.stderr.read()
    orch("attach", expect=3)
    assert outcomes(orch) == FIRST_KEPT


def test_a_job_that_could_not_be_started_fails_and_does_not_linger(orch, gate):
    orch("probe")
    (control,) = orch.workdir("box").glob("agent/*/orch_agent/home.py")
    control.write_text(control.read_text().replace("= sys.executable", "= '/no/python'"))
    assert "has not ended" not in orch(*RUN, expect=1).stderr
    assert all(cell.status == "failed" and "/no/python" in cell.reason for cell in stored(orch))
    assert_nothing_left(orch)
