"""A suite's `before` and `after`: whatever happens, no host stays drained in silence."""

import json
import signal
from contextlib import closing
from pathlib import Path

import pytest

from orchestrator.health import drained
from orchestrator.store import debts

from ..rig import wait
from ..rig.webhook import Webhook

# `hook STEP HOST` notes its call. A file STEP.HOST.fail makes it fail, and STEP.HOST.hold keeps it running.
HOOK = """
cd "$(dirname "$0")"
echo "$1 $2" >> calls
echo $$ > "$1.$2.pid"
while [ -e "$1.$2.hold" ]; do touch "$1.$2.held"; sleep 0.05; done
if [ -e "$1.$2.fail" ]; then echo "no $1 for $2" >&2; exit 7; fi
echo "score 5"
"""
TURN = ["drain a", "measure a", "resume a"]


def fleet(orch, hosts="a", suite="", more=""):
    (orch.dir / "hook").write_text(HOOK)
    (idle := orch.dir / "idle/proc").mkdir(parents=True, exist_ok=True)  # it shows no load to a pass
    for path in ("../sys", "cpuinfo", "meminfo"):
        if not (idle / path).exists():
            (idle / path).symlink_to(Path("/proc", path).resolve())
    keys = {name: orch.host_keys(name, ME=name, ORCH_SYSROOT=str(idle.parent)) for name in hosts}
    listed = ", ".join(f"{name}: {{local: true, runtime: native, {keys[name]}}}" for name in hosts)
    hooks = 'before: "sh hook drain {host}", after: "sh hook resume {host}"'
    orch.inventory(f"""
        hosts: {{{listed}, down: {{address: 127.0.0.1, port: 9, connect_timeout: 1}}}}
        workloads:
          w: {{command: 'sh {orch.dir}/hook measure $ME', metric: {{pattern: 'score (\\d+)'}}}}
        suites:
          nightly: &s {{hosts: "{",".join(hosts)}", workloads: [w], trials: 1, {hooks}, {suite}}}
          weekly: *s
        {more}
    """)


def calls(orch):
    """Those since the last look."""
    path = orch.dir / "calls"
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return lines


def held_at(orch, step, *words):
    (orch.dir / f"{step}.hold").touch()
    process = orch.start(*words)
    wait.until(lambda: (orch.dir / f"{step}.held").exists() or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    return process


def has_ended(orch, step):
    stat = Path(f"/proc/{(orch.dir / f'{step}.pid').read_text().strip()}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def test_each_host_is_drained_only_for_its_turn_and_resumed_whatever_became_of_it(orch):
    fleet(orch, "abc", "hosts_at_once: 1")
    shown = orch("run", "--suite", "nightly", "--dry-run").stdout
    assert "sh hook drain {host}" in shown and "sh hook resume {host}" in shown and not calls(orch)

    for name in ("drain.b.fail", "measure.c.fail"):
        (orch.dir / name).touch()
    said = orch("run", "--suite", "nightly", "--hosts", "a,b,c,down", expect=1).stderr
    made = calls(orch)
    turns = " ".join(made).removeprefix("drain ").split(" drain ")
    assert sorted(turns) == ["a measure a resume a", "b resume b", "c measure c resume c", "down resume down"]
    cells = {cell["host"]: cell for cell in orch.cells()}
    assert [cells[name]["status"] for name in cells] == ["ok", "failed", "failed", "unreachable"]
    assert "exit status 7" in cells["c"]["reason"] and "bus error" not in cells["c"]["reason"]
    assert cells["b"]["reason"] == "the suite's `before` for b exited with 7: no drain for b"

    orch(*said.partition("retry:  orch ")[2].splitlines()[0].split(), expect=1)
    assert calls(orch) == ["drain c", "measure c", "resume c"]


def test_a_host_in_a_group_and_alone_is_resumed_after_both(orch):
    fleet(orch, "ab", more="groups: {pair: 'a,b'}")
    run = held_at(orch, "measure.a", "run", "--suite", "nightly", "--hosts", "a,pair")
    wait.until(lambda: "resume b" in (orch.dir / "calls").read_text())  # the workload is none for a group
    early = calls(orch)
    (orch.dir / "measure.a.hold").unlink()
    run.communicate()
    assert "drain b" in early and early[[call[-1] for call in early].index("a")] == "drain a"
    assert [call for call in early if call.endswith(" a")][-2:] == ["drain a", "measure a"]
    assert calls(orch) == ["resume a"]


def test_a_failed_after_is_loud_keeps_its_place_and_can_be_mended(orch):
    fleet(orch, "ab", "hosts_at_once: 1")
    inventory = orch.dir / "inventory.yaml"
    good = inventory.read_text()
    inventory.write_text(good.replace("sh hook resume", "no-such-program"))
    said = orch("run", "--suite", "nightly", expect=1).stderr
    drained, measured = calls(orch)
    host = drained[-1]
    assert f"{host} may still be drained" in said.splitlines()[-1] and "no-such-program" in said
    assert measured == f"measure {host}" and {cell["status"] for cell in orch.cells()} == {"ok", "cancelled"}
    assert "may still be drained" in orch("attach", expect=1).stderr
    inventory.write_text(good)
    orch("attach", expect=3)
    orch("attach", expect=3)
    assert calls(orch) == [f"resume {host}"]


def test_a_pass_tells_of_a_drained_host_until_it_is_resumed(orch):
    with Webhook() as hook:
        fleet(orch, more=f'alerts: {{webhook: "{hook.url}"}}')
        (orch.dir / "resume.a.fail").touch()
        orch("schedule", "run", "nightly", expect=1)
        assert calls(orch) == TURN and "a may still be drained" in hook.texts[0]
        assert "a may still be drained" in orch("schedule", "list").stderr
        assert "a may still be drained" in orch("runs").stderr
        (orch.dir / "resume.a.fail").unlink()
        orch("schedule", "run", "nightly")
    assert calls(orch) == ["resume a", *TURN] and "RESOLVED a" in hook.texts[1]


def test_the_commands_of_an_old_alert_work_and_a_host_that_was_given_up_is_news_again(orch):
    with Webhook() as hook:
        fleet(orch, more=f'alerts: {{webhook: "{hook.url}"}}')
        (orch.dir / "resume.a.fail").touch()
        for _ in range(2):
            orch("schedule", "run", "nightly", expect=1)
        assert len(hook.texts) == 1 and "`orch attach 0001`" in hook.texts[0] and calls(orch)
        assert "now owed by run 0002" in orch("attach", "1", expect=1).stderr and calls(orch) == ["resume a"]
        assert "does not hide" in orch("check", "--accept", "a", expect=1).stderr
        assert "It is not tried again" in orch("cancel", "1", "--forget").stderr and not calls(orch)

        orch("schedule", "run", "nightly", expect=1)
        assert "1 new\n" in hook.texts[1] and "`orch attach 0003`" in hook.texts[1]
        assert "`orch attach 0003`" in orch("cancel", "1", "--forget").stderr  # which is not that run's
        orch("cancel", "3", "--forget")
        fleet(orch, "b", more=f'alerts: {{webhook: "{hook.url}"}}')
        orch("schedule", "run", "nightly")
    assert "CLOSED a failed" in hook.texts[2] and "it was given up" in hook.texts[2]


def test_a_drained_host_keeps_its_place_in_later_runs_and_the_alert_names_the_rest(orch):
    with Webhook() as hook:
        fleet(orch, "ab", "hosts_at_once: 1", f'alerts: {{webhook: "{hook.url}"}}')
        (orch.dir / "resume.b.fail").touch()
        orch("run", "--suite", "nightly", "--hosts", "b", expect=1)
        calls(orch)
        orch("run", "--suite", "nightly", "--hosts", "a", expect=3)
        assert not calls(orch)
        (orch.dir / "drain.b.fail").touch()  # it is drained all the same
        said = orch("schedule", "run", "nightly", expect=1).stderr
        assert set(calls(orch)) == {"drain b", "resume b"} and "Not measured: a." in hook.texts[0]
        assert "`orch check` names them" in hook.texts[0]
        assert said.index("error: b may still be drained") < said.index("before:")
        for step in ("drain", "resume"):
            (orch.dir / f"{step}.b.fail").unlink()
        orch("run", "--suite", "nightly")
        assert calls(orch) == ["drain b", "measure b", "resume b", *TURN]


def test_an_alert_calls_no_host_drained_that_a_second_look_has_resumed(orch):
    fleet(orch, "ab", "hosts_at_once: 1")
    (orch.dir / "hook").write_text(HOOK + '[ "$1" != resume ] || [ "$(grep -c measure calls)" = 2 ]')
    orch("run", "--suite", "nightly", "--hosts", "a", expect=1)
    calls(orch)
    (orch.dir / "measure.a.fail").touch()
    said = orch("schedule", "run", "nightly", expect=1).stdout
    assert calls(orch) == ["resume a", *TURN, *TURN]
    assert "Not measured: b." in said and "They are resumed now" in said and "be drained" not in said


def test_an_after_that_fails_alike_on_many_hosts_is_one_line(orch):
    fleet(orch, "abc")
    for host in "abc":
        (orch.dir / f"resume.{host}.fail").touch()
    said = orch("run", "--suite", "nightly", expect=1).stderr
    assert "a, b and c may still be drained" in said and "no resume for {host}" in said
    (line,) = [line for line in orch("check", expect=1).stdout.splitlines() if "drained" in line]
    assert line.startswith("a, b, c  failed")


def test_a_second_measurement_has_its_own_drain(orch):
    fleet(orch)
    (orch.dir / "measure.a.fail").touch()
    orch("schedule", "run", "nightly", expect=1)
    assert calls(orch) == TURN * 2


def test_hooks_that_hang_are_killed_and_a_debt_can_be_given_up(orch):
    fleet(orch, suite="timeout: 0.5s")
    for step in ("drain", "resume"):
        (orch.dir / f"{step}.a.hold").touch()
    said = orch("run", "--suite", "nightly", expect=1).stderr
    assert "`before` for a did not end in 0.5 s" in said and "suite nightly did not end in 0.5 s" in said
    assert "measure a" not in calls(orch)
    assert "It is not tried again" in orch("cancel", "--forget").stderr
    assert "drained" not in orch("cancel").stderr and not calls(orch)


@pytest.mark.parametrize(
    ("step", "number"), [("drain", signal.SIGINT), ("measure", signal.SIGTERM), ("measure", signal.SIGHUP)]
)
def test_a_signal_stops_the_work_and_then_resumes(orch, step, number):
    fleet(orch)
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    try:
        run = held_at(orch, f"{step}.a", "run", "--suite", "nightly")
    finally:
        signal.signal(signal.SIGHUP, before)
    run.send_signal(number)
    run.communicate()
    assert run.returncode == 130 and calls(orch)[-2:] == [f"{step} a", "resume a"]
    assert [cell["status"] for cell in orch.cells()] == ["cancelled"]


@pytest.mark.parametrize("command", ["attach", "cancel"])
def test_a_detached_run_resumes_its_hosts_when_it_is_ended(orch, command):
    fleet(orch)
    (orch.dir / "measure.a.hold").touch()
    assert "`after` does not run" in orch("run", "--suite", "nightly", "--detach").stderr
    wait.until((orch.dir / "measure.a.held").exists)
    assert calls(orch) == TURN[:2] and "detached" in orch("runs").stdout
    orch("check")  # it is held on purpose
    if command == "attach":
        (orch.dir / "measure.a.hold").unlink()
    orch(command)
    assert calls(orch) == ["resume a"]


def test_a_killed_pass_takes_its_drain_with_it_and_the_next_resumes_first(orch):
    fleet(orch)
    killed = held_at(orch, "drain.a", "schedule", "run", "nightly")
    killed.kill()
    killed.wait()
    wait.until(lambda: has_ended(orch, "drain.a"))
    (orch.dir / "drain.a.hold").unlink()
    assert "It may have left a drained" in orch("schedule", "run", "nightly", expect=None).stdout
    assert calls(orch) == ["drain a", "resume a", *TURN]


@pytest.mark.parametrize(("step", "state"), [("drain", "interrupted"), ("resume", "finished")])
def test_a_host_whose_controller_was_killed_in_a_hook_is_a_finding(orch, step, state):
    fleet(orch)
    killed = held_at(orch, f"{step}.a", "run", "--suite", "nightly")
    try:
        orch("check")  # its controller will see to it
        killed.kill()
        killed.wait()
    finally:
        (orch.dir / f"{step}.a.hold").unlink()
    wait.until(lambda: has_ended(orch, f"{step}.a"))
    assert "a may still be drained" in orch("check", expect=1).stdout and state in orch("runs").stdout
    assert "Ctrl-C" not in orch("cancel").stderr and calls(orch)[-1] == "resume a"
    orch("check")


def test_so_is_one_whose_controller_was_killed_after_it_had_attached(orch):
    fleet(orch)
    (orch.dir / "measure.a.hold").touch()
    orch("run", "--suite", "nightly", "--detach")
    attached = orch.start("attach")
    try:
        with closing(orch.store()) as store:
            wait.until(lambda: debts.owed(store)[0].attended)
            attached.kill()
            attached.wait()
            assert [finding.host for finding in drained.findings(store)] == ["a"]
    finally:
        attached.kill()
        orch("cancel")


def test_neither_an_older_detached_run_nor_an_after_that_was_just_paid_is_a_finding(orch):
    note = {"run": 1, "uid": "u", "suite": "s", "host": "a", "since": 0}
    note |= {"command": "resume", "folder": "/", "timeout": 1, "stage": "held", "failure": None}
    with closing(orch.store()) as store, closing(orch.store()) as controller:
        controller.set_note("after", "1 a", note)
        assert debts.overdue(store) and not drained.findings(store)
        controller.set_note("after", "1 a", note | {"attended": True})
        with store.reading():
            assert drained.findings(store)
            controller.set_note("after", "1 a", None)
            assert not drained.findings(store)


def test_a_backup_leaves_an_after_to_its_original_for_as_long_as_that_is_there(orch):
    fleet(orch)
    (orch.dir / "resume.a.fail").touch()
    orch("run", "--suite", "nightly", expect=1)
    (orch.dir / "resume.a.fail").unlink()
    orch("store", "backup", "copy")
    assert calls(orch) == TURN
    for command in ("attach", "cancel", "check", "runs"):
        said = orch("--store", "copy", command).stderr
        assert "Only the original runs it" in said and "may still be drained" not in said
    orch("--store", "copy", "report", "--anonymize")
    assert not calls(orch)
    (orch.dir / ".orch").rename(orch.dir / "lost")
    assert "a may still be drained" in orch("--store", "copy", "check", expect=1).stdout
    assert "takes it over" in orch("--store", "copy", "attach").stderr and calls(orch) == ["resume a"]


def test_a_pass_does_not_resume_a_host_that_another_is_measuring(orch):
    fleet(orch)
    first = held_at(orch, "measure.a", "run", "--suite", "weekly")
    assert "left to run 0001" in orch("schedule", "run", "nightly", expect=3).stderr
    (orch.dir / "measure.a.hold").unlink()
    first.communicate()
    assert first.returncode == 0 and calls(orch) == ["drain a", "measure a", "drain a", "resume a"]


def test_a_name_arrives_as_one_word_in_the_inventorys_folder(orch):
    line = """printf '%s|' {host} "is {host}" '{host}' "$ORCH_PARAM_host" > seen"""
    (orch.dir / "lab").mkdir()
    (orch.dir / "lab/hosts.yaml").write_text(f"""
        hosts: {{é+1.x: {{address: 127.0.0.1, port: 9, connect_timeout: 1}}}}
        suites: {{s: {{workloads: [linpack], after: {json.dumps(line)}}}}}
    """)
    orch("run", "--inventory", "lab/hosts.yaml", "--suite", "s", expect=3)
    assert (orch.dir / "lab/seen").read_text() == "é+1.x|is é+1.x|é+1.x|é+1.x|"


def test_a_wrong_placeholder_is_refused_with_its_line(orch):
    orch.inventory('hosts: {a: {local: true}}\nsuites:\n  s:\n    before: "drain {name}"\n')
    said = orch("run", "--suite", "s", expect=2).stderr
    assert "inventory.yaml:4" in said and "The host's name is {host}" in said


def test_later_commands_tell_of_drained_hosts_with_commands_that_find_their_store(orch):
    fleet(orch, "ab")
    inventory, place = orch.dir / "inventory.yaml", ("--store", "else where")
    good = inventory.read_text()
    inventory.write_text(good.replace("sh hook resume", "resmue"))
    warning = (
        "a and b may still be drained: the `after` of suite nightly could not start: resmue: No such file"
    )
    first = orch("run", "--suite", "nightly", *place, expect=1).stderr
    for said in (first, orch("run", "--suite", "weekly", "--dry-run", *place).stderr):
        assert said.count(warning) == 1 and "`orch --store 'else where' attach 0001`" in said
    assert "If you resume them by hand" in first and "`orch --store 'else where' report`" in first
    assert "`orch --store 'else where' attach 0001`" in orch("cancel", *place, expect=1).stderr
    assert "`orch --store 'else where' attach 0001`" in orch("check", *place, expect=1).stdout
    refusal = orch("store", "rename-host", "a", "c", *place, expect=2).stderr
    assert "`orch --store 'else where' attach 0001`" in refusal
    for flags in ([], ["--anonymize"]):
        orch("report", *flags, *place)
        page = (orch.dir / "reports/index.html").read_text()
        assert "2 open findings" in page and page.count("may still be drained") == 2
        assert ("resmue" in page) != bool(flags)
    findings = orch.json("check", "--json", "--hosts", "b", *place, expect=1)["findings"]
    assert [(each["host"], each["kind"]) for each in findings] == [("b", "failed")]
    inventory.write_text(good)
    assert "b: after: done" in orch("attach", *place).stderr
    assert "drained" not in orch("check", "--hosts", "a,b", *place).stderr


def test_an_after_that_three_interrupts_left_can_be_given_up(orch):
    fleet(orch)
    run = held_at(orch, "resume.a", "run", "--suite", "nightly")
    try:
        for answer in ("Stopping the work", "Waiting for `after` on a"):
            run.send_signal(signal.SIGINT)
            assert any(answer in line for line in run.stderr)
        run.send_signal(signal.SIGTERM)  # another SIGINT could arrive as one with the last
        assert "has not run to its end" in run.stderr.read() and run.wait() == 1
        assert "It is not tried again" in orch("cancel", "--forget").stderr and calls(orch) == TURN
    finally:
        (orch.dir / "resume.a.hold").unlink()
