"""`cancel` before a job has started, and on boxes that were rented or borrowed."""

# ruff: noqa: F811

import signal
import subprocess
from pathlib import Path

from ..rentals.test_rentals import PAID, RUN, endless, rent, vast  # noqa: F401
from ..rig.trials import assert_nothing_left, processes_of, stored
from ..rig.vast import BAD_KEY
from ..rig.wait import until


def test_files_that_were_sent_for_a_job_that_never_starts_are_removed(orch):
    orch.inventory(f"hosts: {{box: {{local: true, {orch.host_keys('box')}}}}}")
    (orch.dir / "data").write_text("1")
    run, held = ("run", "--file", "data", "--", "true"), orch.dir / "held"
    orch("probe")
    (control,) = orch.workdir("box").glob("agent/*/orch_agent/job/control.py")
    source = control.read_text()

    def before_unpacking(code):
        control.write_text(source.replace("import tarfile\n", f"import tarfile\n    {code}\n"))

    def start_sending():
        held.touch()
        process = orch.start(*run)
        until(lambda: list(orch.workdir("box").glob("runs/*")))
        return process

    before_unpacking("raise AgentError('no room')")
    assert "no room" in orch(*run, expect=1).stderr
    assert_nothing_left(orch)

    before_unpacking(f"while os.path.exists('{held}'): time.sleep(0.05)")
    interrupted = start_sending()
    interrupted.send_signal(signal.SIGINT)
    until(lambda: stored(orch)[-1].status == "cancelled")
    held.unlink()
    assert interrupted.wait() == 130
    assert_nothing_left(orch)

    killed = start_sending()
    killed.kill()
    killed.wait()
    held.unlink()
    until(lambda: not processes_of(orch.dir))
    orch("cancel")
    assert_nothing_left(orch)


def test_cancel_fails_until_it_has_destroyed_the_box_of_a_killed_controller(orch, vast):
    vast.offer(0.2, box={"actual_status": "loading"})
    run = orch.start(*PAID, "--", "true")
    until(lambda: len(vast.instances) == 2)
    run.kill()
    run.wait()
    key = orch.env.pop("VAST_API_KEY")
    for _ in range(2):
        assert "its rented box may be alive" in orch("cancel", expect=3).stderr
    orch.env["VAST_API_KEY"] = key
    orch("cancel")
    assert len(vast.instances) == 1


def test_cancel_stops_the_work_on_a_borrowed_box_and_leaves_the_box(orch, vast):
    instance, key = vast.add_instance("mine"), orch.dir / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    vast.containers[instance].admit(Path(f"{key}.pub").read_text())
    rent(orch, f", identity_file: {key}", box=f"provider: vast, instance: {instance}")
    command, started = endless(orch)
    orch(*RUN, "--detach", *command)
    until(started.exists)
    vast.always["show"] = BAD_KEY
    assert "Could not stop box" in orch("cancel", expect=3).stderr
    del vast.always["show"]
    orch("cancel")
    assert [cell.status for cell in stored(orch)] == ["cancelled"]
    assert_nothing_left(orch)
    assert not vast.calls("destroy")
    vast.remove(instance)
