"""Ordinary oddities of real hosts, and hosts that cannot be trusted."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.agent.lock import Holder, MachineLock

from ..rig import needs
from ..rig.sshd import Sshd
from ..rig.trials import Gate, processes_of, stored
from ..rig.wait import until


def python38():
    beside_tests = Path(sys.prefix, "python38/bin/python3.8")
    for path in filter(None, [beside_tests.exists() and beside_tests, shutil.which("python3.8")]):
        if subprocess.run([path, "-c", ""], capture_output=True).returncode == 0:
            return path
    return needs.missing("Python 3.8 is not installed")


def bare_path(orch, **programs):
    """A PATH that has only these."""
    folder = orch.dir / "bin"
    folder.mkdir()
    for name, target in programs.items():
        (folder / name).symlink_to(target)
    return str(folder)


@pytest.mark.parametrize("shell", ["bash", "tcsh", "fish", "zsh"])
def test_any_login_shell_with_noisy_start_up_files(orch, shell):
    needs.program("sshd")
    # The account's shell is not ours to change, so sshd hands each command to this one.
    forced = (
        f"""ForceCommand printf 'no newline \\377'; exec {needs.program(shell)} -c "$SSH_ORIGINAL_COMMAND\""""
    )
    with Sshd(orch.dir / "my home", [forced], {"LC_ALL": "tr_TR.ISO-8859-9", "TZ": "Asia/Kathmandu"}) as sshd:
        (sshd.home / ".config/fish").mkdir(parents=True)
        for name in (".bashrc", ".tcshrc", ".zshenv", ".config/fish/config.fish"):
            (sshd.home / name).write_text("echo welcome\n")
        orch.use(sshd)
        orch.inventory(f"""
            hosts:
              box:
                workdir: ~/work dir's ü
                env: {{ORCH_MACHINE_ID: test-{orch.id}-box, ODD: "it's $HOME! ü", PATH: "/opt/none:$PATH"}}
        """)
        (orch.dir / "my ü.sh").write_text('echo "$ODD $PATH"; pwd')
        orch("run", "--trials", 1, "--", "./my ü.sh")
    log = stored(orch)[0].trials[0].log
    assert log.startswith("it's $HOME! ü /opt/none:/")
    assert f"{sshd.home}/work dir's ü/runs/" in log


def test_python_38(orch, sshd):
    orch.use(sshd)
    path = bare_path(orch, python3=python38(), sh="/bin/sh")
    orch.inventory(f"hosts: {{box: {{{orch.host_keys('box', PATH=path)}}}}}")
    (orch.dir / "ok.sh").write_text("echo fine")
    orch("run", "--trials", 2, "--", "./ok.sh")
    assert stored(orch)[0].machine.probe.system.python.version.startswith("3.8")

    (bundle,) = orch.workdir("box").glob("agent/*")
    every_module = """import importlib, pkgutil, orch_agent
for module in pkgutil.walk_packages(orch_agent.__path__, "orch_agent."):
    importlib.import_module(module.name)"""
    subprocess.run([python38(), "-S", "-c", every_module], cwd=bundle, check=True)


def test_no_python_gets_a_clear_message(orch, sshd):
    orch.use(sshd)
    orch.inventory(f"hosts: {{box: {{env: {{PATH: {bare_path(orch)}}}}}}}")
    assert "no python3 of version 3.8 or later. Install it" in orch("run", "--", "true", expect=1).stderr


def test_a_clock_that_is_years_off(orch, sshd):
    needs.program("faketime")
    orch.use(sshd)
    library = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
    keys = orch.host_keys("box", LD_PRELOAD=str(library), FAKETIME="-3y")
    orch.inventory(f"hosts: {{box: {{{keys}}}}}")
    orch("run", "--trials", 1, "--", "sleep", "0.3")
    (cell,) = stored(orch)
    (trial,) = cell.trials
    assert 0.3 <= trial.value < 60
    assert trial.samples.times[0] <= trial.span[0] < cell.run.started - 2 * 365 * 86400


def test_files_are_private_and_secrets_stay_out_of_sight(orch, sshd):
    orch.use(sshd)
    secret = f"hunter2-{orch.id}"
    orch.inventory(f"hosts: {{box: {{{orch.host_keys('box', HF_TOKEN=secret)}}}}}")
    gate = Gate(orch)
    run = orch.start("run", "--trials", 1, "--file", "gate.sh", "--", "sh gate.sh; echo token is $HF_TOKEN")
    gate.await_start()
    assert secret not in "".join(processes_of(orch.dir).values())
    files = [orch.workdir("box"), *orch.workdir("box").rglob("*")]
    assert not [path for path in files if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
    assert not [path for path in files if path.is_file() and secret.encode() in path.read_bytes()]
    gate.open()
    assert run.wait() == 0
    assert "token is [secret]" in orch("logs").stdout
    assert not [
        p for p in (orch.dir / ".orch").rglob("*") if p.is_file() and secret.encode() in p.read_bytes()
    ]


def test_two_users_share_one_lock(orch):
    needs.root()
    orch.inventory(f"hosts: {{box: {{local: true, {orch.host_keys('box')}}}}}")

    def nobody_gets_it():
        child = os.fork()
        if not child:
            os.environ["ORCH_MACHINE_ID"] = f"test-{orch.id}-box"
            os.setuid(65534)
            try:
                os._exit(0 if MachineLock().try_to_take(Holder()) else 1)
            finally:
                os._exit(2)
        return {0: True, 1: False}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]

    assert nobody_gets_it()  # and so owns the file
    gate = Gate(orch)
    run = orch.start("run", "--trials", 1, "--", "./gate.sh")
    gate.await_start()
    assert not nobody_gets_it()
    gate.open()
    assert run.wait() == 0
    until(nobody_gets_it)


LIES = {
    "endless": "self._replies.write(self._marker.encode() + b'x' * (20 << 20)); self._replies.flush()",
    "garbage": "return {'result': {'records': 7}}",
    "another's cell": "return batch({'kind': 'cell', 'cell': cell + 1, 'status': 'ok', 'reason': None})",
    "no trials": "return batch({'kind': 'cell', 'cell': cell, 'status': 'ok', 'reason': None})",
    "infinite": "return batch({'kind': 'trial', 'cell': cell, 'number': 1, 'status': 'ok', 'value': INF})",
    "unasked": "return batch(trial(number=2), ok())",
    "unnumbered": "return batch(trial(number=None), ok())",
    "negative time": "return batch(trial(seconds=-1), ok())",
    "half a span": "return batch(trial(span=[1]), ok())",
    "half a step": "return batch(trial(trace={'steps': [[1, 2]]}), ok())",
    "no kind": "return batch(trial(kind=None), ok())",
    "huge": "return batch(trial(details={'x': 'x' * (9 << 20)}), ok())",
    "escapes": "return {'error': '\\x1b[2J\\x1b]0;owned\\x07 \\ud800 [/bold] ../../x'}",
}


def answer_follow_with(orch, statement, **env):
    orch.inventory(f"hosts: {{box: {{local: true, {orch.host_keys('box', **env)}}}}}")
    orch("probe")
    (server,) = orch.workdir("box").glob("agent/*/orch_agent/server.py")
    with server.open("a") as file:
        file.write(f"""
honest, INF = Server._answer, 1e999
def batch(*records): return {{'result': {{'records': records, 'offset': 1, 'over': True}}}}
def trial(**changes): return dict(dict(kind='trial', cell=cell, number=1, status='ok', value=7), **changes)
def ok(): return dict(kind='cell', cell=cell, status='ok', reason=None)
def lying(self, request):
    global cell
    if request['function'] == 'job.control.start':
        cell = request['arguments']['job']['turns'][0][0]['id']
        return {{'result': None}}
    if request['function'] == 'job.control.follow':
        {statement}
    return honest(self, request)
Server._answer = lying
""")


@pytest.mark.parametrize("lie", LIES)
def test_a_lying_host_gets_no_result_and_does_no_harm(orch, lie):
    answer_follow_with(orch, LIES[lie])
    done = orch("run", "--trials", 1, "--", "true", expect=1)
    assert "\x1b" not in done.stdout + done.stderr
    assert [(cell["status"], cell["value"]) for cell in orch.cells()] == [("failed", None)]


def test_good_records_before_a_bad_one_are_kept(orch):
    answer_follow_with(orch, "return batch(trial(span=[1e18, 2e18]), ok(), trial(status='great'))")
    orch("run", "--trials", 1, "--", "true")
    assert [(cell["status"], cell["value"]) for cell in orch.cells()] == [("ok", 7)]


def test_a_password_that_is_a_word_of_a_compute_nodes_probe_leaves_it_whole(orch):
    probe = {"system": {"arch": "aarch64"}, "runtimes": ["native"], "gpus": [{"vendor": "nvidia"}]}
    records = f"dict(kind='probe', probe={probe}), trial(trace=dict(log='as nvidia')), ok()"
    answer_follow_with(orch, f"return batch({records})", BOARD_PASSWORD="nvidia")
    orch("run", "--trials", 1, "--", "true")
    assert stored(orch)[0].machine.probe.gpus[0].vendor == "nvidia"
    assert "as [secret]" in orch("logs").stdout
