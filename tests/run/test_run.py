"""`orch run` with the user's own workloads, on the local machine."""

import getpass
import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest

from ..rig.trials import Gate, assert_nothing_left, stored


def local(orch, more="", names=("box",)):
    hosts = "".join(f"  {name}: {{local: true, {orch.host_keys(name)}}}\n" for name in names)
    (orch.dir / "inventory.yaml").write_text(f"hosts:\n{hosts}{more}")


def own(orch, **workloads):
    local(orch, "workloads: " + json.dumps(workloads))


def test_a_script_is_sent_timed_and_listed(orch):
    local(orch)
    (orch.dir / "bench.sh").write_text("#!/bin/sh\nsleep 0.2; cat data/in.txt\n")
    (orch.dir / "data").mkdir()
    (orch.dir / "data/in.txt").write_text("from the file")
    done = orch("run", "--trials", 2, "--file", "data", "--label", "cold", "--", "./bench.sh")
    (cell,) = orch.cells()
    assert (cell["workload"], cell["device"], cell["label"], cell["unit"]) == (
        "./bench.sh",
        "cpu",
        "cold",
        "s",
    )
    assert cell["ci_low"] <= cell["value"] <= cell["ci_high"]
    assert [trial["value"] >= 0.2 for trial in cell["trials"]] == [True, True]
    assert "./bench.sh" in done.stdout
    assert "box: ./bench.sh on cpu: trial 2" in done.stderr
    assert orch("logs").stdout.count("from the file") == 2
    assert "finished" in orch("runs").stdout
    assert_nothing_left(orch)

    (orch.dir / "data/in.txt").write_text("edited")
    orch("run", "--trials", 1, "--file", "data", "--", "./bench.sh")
    assert len({cell.version for cell in stored(orch)}) == 2


def test_every_way_to_fail_gives_no_number(orch):
    took = {"pattern": r"took (\S+) s", "unit": "s"}
    result = "echo '{}' >> $ORCH_RESULT".format
    jump = {"start": 1000, "stop": 9000}
    own(
        orch,
        good={"command": "echo took 9 s; echo took 1.5 s", "metric": took},
        exits={"command": "echo took 1 s; exit 4", "metric": took},
        signalled={"command": "echo took 1 s; kill -SEGV $$", "metric": took},
        silent={"command": "echo hello", "metric": took},
        nan={"command": "echo took nan s", "metric": took},
        absent={"command": "no-such-program"},
        slow={"command": "sleep 60", "timeout": 0.3},
        wrong={"command": result('{"event": "result", "value": 5, "valid": false}')},
        infinite={"command": result('{"event": "result", "value": Infinity}')},
        torn={"command": """printf '{"event": "result", "value": 12' >> $ORCH_RESULT"""},
        scoreless={"command": "true", "metric": {"name": "speed", "unit": "MB/s", "higher_is_better": True}},
        grouped={"command": "echo took 1,234 s", "metric": {"pattern": "took ([0-9.]+)"}},
        jumped={"command": "; ".join(result(f'{{"event": "{e}", "at": {at}}}') for e, at in jump.items())},
        unready={"command": "true", "setup": "echo no data; false"},
    )
    expected = {
        "good": ("ok", None),
        "exits": ("failed", "exit status 4"),
        "signalled": ("failed", "SIGSEGV"),
        "silent": ("failed", "nothing in its output matches"),
        "nan": ("failed", "not a finite number"),
        "absent": ("failed", "cannot start no-such-program"),
        "slow": ("timeout", "0.3 s"),
        "wrong": ("invalid", "wrong"),
        "infinite": ("failed", "not a finite number"),
        "torn": ("failed", "not a whole JSON object"),
        "scoreless": ("failed", "reported no speed"),
        "grouped": ("failed", "'1,234'"),
        "jumped": ("failed", "further apart than it ran"),
        "unready": ("failed", "no data"),
    }
    done = orch("run", "--trials", 1, "--workloads", ",".join(expected), expect=1)
    cells = orch.cells()
    assert [cell["workload"] for cell in cells] == list(expected)
    for cell in cells:
        status, words = expected[cell["workload"]]
        assert cell["status"] == status, cell
        assert cell["value"] == (None if words else 1.5)
        assert not words or words in cell["reason"]
    assert "retry:  orch run --hosts box --workloads exits" in done.stderr


def test_parameters_are_swept_and_stay_data(orch):
    nasty = "a b'\"; touch pwned $(touch pwned) `touch pwned` *"
    own(
        orch,
        plain={"command": "printf [%s] {word}", "params": {"word": "x", "size": [1, 2]}},
        shell={"command": """printf '[%s]' {word} '{word}' "{word}" | cat; ls""", "params": {"word": "x"}},
    )
    orch(
        "run",
        "--trials",
        1,
        "--workloads",
        "plain,shell",
        "--set",
        f"word={nasty}",
        "--set",
        "plain.size=3,1e3",
    )
    cells = stored(orch)
    assert [cell.params.get("size") for cell in cells] == [3, 1000, None]
    assert [cell.trials[0].log for cell in cells] == [f"[{nasty}]"] * 2 + [f"[{nasty}]" * 3]


def test_events_give_the_timed_span_and_the_steps(orch):
    event = "echo '{}' >> $ORCH_RESULT".format
    step = event('{"event": "step", "seconds": 0.3, "items": 6}')
    lines = [
        "sleep 0.5",
        event('{"event": "start"}'),
        "sleep 0.3",
        step,
        event('{"event": "stop"}'),
        "sleep 0.5",
    ]
    own(orch, spanned={"command": "; ".join(lines)})
    orch("run", "--trials", 1, "--workloads", "spanned")
    (trial,) = stored(orch)[0].trials
    assert 0 < trial.value < trial.seconds - 0.6
    assert [step[1:] for step in trial.steps] == [[0.3, 6]]
    assert trial.samples.times[0] <= trial.span[0] < trial.span[1] <= trial.samples.times[-1]


def test_trials_go_in_rounds_until_they_are_precise(orch):
    order = orch.dir / "order"
    score = {"pattern": "score ([0-9]+)", "unit": "points", "higher_is_better": True}
    own(
        orch,
        steady={
            "command": f"echo steady >> {order}; echo score 50",
            "metric": score,
            "setup": f"echo setup >> {order}",
        },
        wild={"command": f"echo wild >> {order}; echo score $(wc -l < {order})", "metric": score},
    )
    orch("run", "--workloads", "steady,wild")
    assert order.read_text().split() == ["setup"] + ["steady", "wild"] * 3 + ["wild"] * 97
    steady, wild = orch.cells()
    assert (steady["value"], steady["ci_low"]) == (50, 50)
    assert ["noisy" in [w["kind"] for w in cell["warnings"]] for cell in (steady, wild)] == [False, True]


def test_max_time_cancels_what_is_left(orch):
    own(orch, short={"command": "true"}, long={"command": "sleep 600"}, never={"command": "true"})
    orch("run", "--workloads", "short,long,never", "--trials", 1, "--max-time", "4s", expect=3)
    cells = stored(orch)
    assert [cell.status for cell in cells] == ["ok", "cancelled", "cancelled"]
    assert "--max-time" in cells[2].reason


def test_cool_down_parts_the_trials(orch):
    local(orch)
    done = orch("run", "--trials", 2, "--cool-down", "0.5s", "--", "true")
    assert done.stderr.count("cooling down") == 1  # in a log, not once a trial
    first, second = stored(orch)[0].trials
    assert second.span[0] - first.span[1] >= 0.5


def test_a_host_where_nothing_applies_is_missing(orch):
    own(orch, card={"command": "true", "device": "gpu"})
    orch("run", "--workloads", "card", "--device", "cpu", expect=3)
    assert [(cell.status, cell.reason) for cell in stored(orch)] == [("skipped", "card needs a GPU")]


def test_a_suite_is_a_matrix_with_options_that_flags_override(orch):
    suites = {"nightly": {"hosts": "b", "trials": 2, "label": "night", "workloads": {"w": {"n": [1, 2]}}}}
    workloads = {"w": {"command": "echo {n}", "params": {"n": 0}}}
    local(orch, f"suites: {json.dumps(suites)}\nworkloads: {json.dumps(workloads)}", ("a", "b"))
    orch("run", "--suite", "nightly", "--trials", 1)
    found = [(cell.host, cell.label, cell.params, len(cell.trials)) for cell in stored(orch)]
    assert found == [("b", "night", {"n": 1}, 1), ("b", "night", {"n": 2}, 1)]

    shown = orch("run", "--suite", "nightly", "--set", "n=2,3", "--dry-run").stdout
    assert ["no history" in line for line in shown.splitlines()[1:3]] == [False, True]
    assert len(stored(orch)) == 2


def test_retry_repeats_only_what_has_no_good_result(orch):
    own(orch, fine={"command": "true"}, flaky={"command": f"echo attempt; test -e {orch.dir}/mended"})
    orch("run", "--workloads", "fine,flaky", "--trials", 1, expect=1)
    (orch.dir / "mended").touch()
    orch("run", "--retry", "1")
    assert "Nothing to repeat" in orch("run", "--retry", "1").stderr
    found = [(cell.run.id, cell.workload, cell.status, cell.trials[0].log) for cell in stored(orch)]
    assert found == [
        (1, "fine", "ok", ""),
        (1, "flaky", "failed", "attempt\n"),
        (2, "flaky", "ok", "attempt\n"),
    ]
    assert [cell["retry_of"] for cell in orch.json("export")["cells"]] == [None, None, "0001"]


def test_a_second_benchmark_waits_for_the_machine(orch):
    local(orch)
    gate = Gate(orch)
    first = orch.start("run", "--trials", 1, "--", "./gate.sh")
    gate.await_start()
    assert "in use by another benchmark" in orch("run", "--wait", "0s", "--", "true", expect=3).stderr
    second = orch.start("run", "--trials", 1, "--", "true")
    assert any("waiting for another benchmark" in line for line in second.stderr)
    gate.open()
    assert (first.wait(), second.wait()) == (0, 0)
    held, refused, waited = stored(orch)
    assert refused.status == "busy"
    assert held.trials[0].span[1] <= waited.trials[0].span[0]


def test_two_names_of_one_machine_take_turns(orch):
    keys = orch.host_keys("same")
    orch.inventory(f"hosts: {{a: {{local: true, {keys}}}, b: {{local: true, {keys}}}}}")
    done = orch("run", "--trials", 1, "--wait", "0s", "--", "sleep", "1")
    assert "a, b are one machine" in done.stderr
    early, late = sorted(cell.trials[0].span for cell in stored(orch))
    assert early[1] <= late[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--hosts gpu-notes.txt gpu-old.txt", "expanded an unquoted pattern"),
        ("--hosts gpu-notes.txt", "expanded an unquoted pattern"),
        ("--hosts box true", "goes after `--`"),
        ("--hosts nobody", "matches no host"),
        ("--workloads linpak", "Did you mean 'linpack'"),
        ("--workloads bert --set bacth=8", "Valid: batch, length"),
        ("--workloads bert --set precision=fp8", "Valid: fp32, tf32, fp16, bf16"),
        ("--workloads bert --set batch=-1", "a whole number above 0, max"),
        ("--workloads bert --set lstm.batch=1", "not in this run"),
        ("--set batch", "NAME=VALUE"),
        ("--timeout soon", "not a duration"),
        ("--device tpu", "auto, cpu, gpu"),
        ("--device gpu1000", "at most three digits"),
        ("--trials 0", "Invalid value for '--trials'"),
        ("--trials 100001", "100000"),
        ("--timeout 100000000", "--timeout: must be below"),
        ("--max-cost -1", "Invalid value for '--max-cost'"),
        ("--max-cost inf", "--max-cost: expected a number"),
        ("-- echo \udcff", "not UTF-8"),
        ("--max-time 0", "--max-time: must be above 0"),
        ("--max-cost nan", "--max-cost"),
        ("--runtime lxc", "--runtime: expected 'auto'"),
        ("--label=", "--label: is empty"),
        ("--retry 1 --quick", "takes no --quick"),
        ("--file x", "goes with a command"),
        ("--suite nightly", "no suite"),
        ("--workloads bert -- true", "Give only one"),
        ("-- ./missing.sh", "does not exist"),
        ("--", "no command"),
        ("--retry=", "is empty"),
    ],
)
def test_bad_input_starts_nothing(orch, words, message):
    local(orch)
    (orch.dir / "gpu-notes.txt").touch()
    (orch.dir / "gpu-old.txt").touch()
    assert message in orch("run", *words.split(), expect=2).stderr
    assert not orch.workdir("box").exists()


def test_a_bad_nodelist_is_bad_input(orch):
    orch.inventory("hosts: {cluster: {local: true, slurm: {nodelist: 'n[1-'}}}")
    assert "`nodelist` of cluster is not valid" in orch("run", "--", "true", expect=2).stderr


def test_detach_exits_as_attach_will_when_nothing_applies(orch):
    own(orch, fine={"command": "true"}, card={"command": "true", "device": "gpu"})
    for workloads, code in (("card", 3), ("card,fine", 0)):
        orch("run", "--workloads", workloads, "--device", "cpu", "--trials", 1, "--detach", expect=code)
        orch("attach", expect=code)


@pytest.mark.parametrize("command", ["clean", "probe", "doctor", "image list"])
def test_other_commands_explain_a_bad_pattern(orch, command):
    local(orch)
    assert "matches no host" in orch(*command.split(), "--hosts", "nobody", expect=2).stderr


def test_global_options_go_anywhere(orch):
    local(orch)
    (orch.dir / "lab").mkdir()
    (orch.dir / "inventory.yaml").rename(orch.dir / "lab/hosts.yaml")
    orch("run", "--inventory", "lab/hosts.yaml", "--trials", 1, "--", "echo", "--store", "x")
    assert "echo --store x" in orch("--store=lab/.orch", "logs").stdout


def test_a_terminal_gets_live_progress(orch):
    local(orch)
    ours, theirs = pty.openpty()
    env = {**orch.env, "TERM": "xterm"}
    process = orch.start("run", "--trials", 1, "--", "sleep", "2.5", stderr=theirs, env=env)
    assert process.wait() == 0
    screen = os.read(ours, 1 << 16).decode()
    assert "trial 1" in screen
    assert "\x1b[2K" in screen  # lines are redrawn
    assert "box: " not in screen


def test_help_and_workloads_need_no_heavy_import(orch):
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"pandas", "fabric", "torch", "paramiko", "scipy", "pydantic"}
    assert "precision=fp32" in orch("workloads").stdout


def test_doubtful_results_are_labelled_for_what_they_are(orch):
    event = {"event": "result", "value": 5000, "warnings": [{"kind": "k" * 200, "message": "m" * 9000}]}
    own(
        orch,
        score={"command": f"echo '{json.dumps(event)}' >> $ORCH_RESULT"},
        forks={"command": "sleep 60 &"},
    )
    orch("run", "--trials", 1, "--workloads", "score,forks")
    score, forks = orch.cells()
    assert (score["value"], score["unit"], score["higher_is_better"]) == (5000, "", True)
    assert "undeclared-metric" in [warning["kind"] for warning in score["warnings"]]
    assert "left-running" in [warning["kind"] for warning in forks["warnings"]]


def test_a_time_that_is_declared_stays_one_however_long_it_is(orch):
    command = """echo '{"event": "result", "value": 5000}' >> $ORCH_RESULT"""
    own(orch, epoch={"command": command, "metric": {"unit": "s", "higher_is_better": False}})
    orch("run", "--trials", 1, "--workloads", "epoch")
    (cell,) = orch.cells()
    assert (cell["value"], cell["unit"], cell["higher_is_better"]) == (5000, "s", False)


def test_setup_cannot_depend_on_a_parameter(orch):
    own(orch, w={"command": "cat data", "setup": "seq {n} > data", "params": {"n": [1, 2]}})
    assert "`setup` runs once" in orch("run", "--workloads", "w", expect=2).stderr


def test_retry_takes_the_mended_definition(orch):
    own(orch, w={"command": "false {old}", "params": {"old": 1}})
    orch("run", "--workloads", "w", expect=1)
    own(orch, w={"command": "echo {new}", "params": {"new": 4}})
    orch("run", "--retry", "last", "--trials", 1)
    assert (stored(orch)[1].params, stored(orch)[1].trials[0].log) == ({"new": 4}, "4\n")


def test_a_local_workload_does_not_see_the_key_that_rents(orch):
    local(orch)
    orch.env.update(VAST_API_KEY="account-key", ORDINARY="passed-on")
    orch("run", "--trials", 1, "--", "env")
    log = stored(orch)[0].trials[0].log
    assert "passed-on" in log
    assert "account-key" not in log


def test_a_runtime_is_asked_again_only_when_it_changes_or_by_doctor(orch):
    (orch.dir / "bin").mkdir()
    podman, asked = orch.dir / "bin/podman", orch.dir / "asked"
    podman.write_text(f"#!/bin/sh\necho >> {asked}; exit 1")
    podman.chmod(0o755)
    orch.inventory(f"hosts: {{box: {{local: true, {orch.host_keys('box', PATH=str(podman.parent))}}}}}")
    for command in ("probe", "probe", "doctor"):
        orch(command, expect=None)
    assert asked.read_text().count("\n") == 2
    podman.write_text("#!/bin/sh\necho false")
    assert "podman" in orch.json("probe", "--json")["hosts"][0]["runtimes"]


def test_odd_events_cost_neither_their_trial_nor_those_of_other_workloads(orch):
    deep = "[" * 600 + "]" * 600
    good = '{"event": "result", "value": 5}\n'
    events = {
        "steps": '{"event": "step", "seconds": 1, "items": 9e299}\n' * 1000 + good,
        "details": f'{{"event": "result", "value": 5, "details": {{"tree": {deep}, "odd": "\\ud800"}}}}',
        "carry": f'{{"event": "result", "value": 5, "carry": {deep}}}',
        "at": f'{{"event": "start", "at": {10**300}}}\n{good}',
        "negative": '{"event": "result", "value": -5}',
        "vast": f'{{"event": "result", "value": {10**300}}}',
    }
    for name, text in events.items():
        (orch.dir / name).write_text(text)
    own(orch, **{name: {"command": f"cat {orch.dir / name} >> $ORCH_RESULT"} for name in events})
    orch("run", "--trials", 2, "--workloads", ",".join(events), expect=1)
    found = {cell["workload"]: cell["value"] or cell["reason"] for cell in orch.cells()}
    assert found.pop("vast") == "the value of its result is not a finite number"
    assert found == {"steps": 5, "details": 5, "carry": 5, "at": 5, "negative": -5}


def test_attach_and_cancel_name_an_earlier_run_that_is_still_going(orch):
    local(orch)
    orch.env.pop("USER", None)
    orch("run", "--detach", "--trials", 1, "--", "sleep 600")
    assert f"user {getpass.getuser()}" in orch("run", "--wait", 0, "--", "true", expect=3).stderr
    assert "have not ended: 0001" in orch("attach", expect=3).stderr
    assert "have not ended: 0001" in orch("cancel").stderr
    assert "have not ended" not in orch("cancel", 1).stderr


def test_progress_and_the_table_give_a_cell_one_name(orch):
    own(orch, w={"command": "true {a} {b}", "params": {"a": 1, "b": 1}})
    done = orch("run", "--workloads", "w", "--trials", 1, "--set", "a=1,2", "--set", "b=5")
    assert set(re.findall(r": (w.*) on cpu: trial", done.stderr)) == {"w a=1", "w a=2"}
    assert re.findall(r"\bw\b(?: \w=\d)*", done.stdout) == ["w a=1", "w a=2"]


def test_the_commands_after_a_failure_work_as_they_are_printed(orch):
    local(orch)
    (orch.dir / "inventory.yaml").rename(orch.dir / "lab.yaml")
    (orch.dir / "second.sh").write_text("echo attempt; mkdir $1 || { rmdir $1; exit 1; }")
    places = ("--inventory", "lab.yaml", "--store", "my results")
    command = ("--file", "second.sh", "--", "sh", "second.sh", orch.dir / "mark", "--trials")
    said = orch("run", *places, "--trials", 2, *command, expect=1).stderr
    assert re.search(r"trial 2 of 2, mean so far [\d.]+ s; 1 of 2 trials done", said)
    log, retry = (shlex.split(re.search(f"{key}: +orch (.*)", said)[1]) for key in ("log", "retry"))
    assert orch(*log).stdout.count("attempt\n") == 2
    assert "trial 2 of 2" in orch(*retry, expect=1).stderr and retry[retry.index("--trials") + 1] == "2"
    assert [cell["run"] for cell in orch.cells(*places)] == ["0001", "0002"]
