"""Installing schedules: expressions, systemd's units and the crontab."""

import os
import re
import subprocess
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import BadInput
from orchestrator.inventory import load
from orchestrator.inventory.cron_expression import Expression
from orchestrator.schedule import one_pass, unattended

from ..rig import needs
from ..rig.cron import Cron

NIGHTLY = 'hosts: {here: {local: true}}\nsuites: {nightly: {schedule: "0 3 * * *"}}\n'


@pytest.mark.parametrize(
    "text",
    [
        "",
        "0 3 * *",
        "0 0 3 * * *",
        "60 * * * *",
        "0 3 L * *",
        "0 3 * * 1#2",
        "5/10 * * * *",
        "0 0 30 2 *",
        "@reboot",
    ],
)
def test_what_cron_would_refuse_or_never_start_is_bad_input(text):
    with pytest.raises(BadInput, match="is not valid"):
        Expression(text)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.sampled_from(["*", "*", "1", "7", "0-6/2", "*/0", "MAY", "1,", "5L", "é", "%"]),
        min_size=4,
        max_size=6,
    )
)
def test_any_expression_has_times_or_is_bad_input(fields):
    try:
        expression = Expression(" ".join(fields))
    except BadInput:
        return
    assert len(expression.times_after(1e9, 2)) == 2 and expression.on_calendar()


@pytest.mark.parametrize(
    "text",
    [
        "@weekly",
        "*/20 1-3 * * mon-fri",
        "30 4 1,15 * 5",
        "0 0 */2 * 7",
        "0 6 13 * */2",
        "0 1 1-31 * 1",
        "0 1 31 feb 2",
    ],
)
def test_systemd_keeps_the_same_times_as_cron(text):
    start, expression = 1_800_000_030, Expression(text)
    command = [needs.program("systemd-analyze"), "calendar", "--iterations=25", f"--base-time=@{start}"]
    said = subprocess.run(
        [*command, *expression.on_calendar()], capture_output=True, text=True, check=True
    ).stdout
    stamps = re.findall(r"(?:Next elapse|Iter\S* #\d+): \w+ (\S+ \S+)", said)
    times = sorted({datetime.fromisoformat(stamp).timestamp() for stamp in stamps})
    assert times[:25] == expression.times_after(start, 25)


def test_systemd_accepts_the_units_and_remove_takes_them_away(orch):
    """There is no user manager here, so systemctl is a stand-in that notes its calls."""
    analyze = needs.program("systemd-analyze")
    (orch.dir / "bin").mkdir()
    for program in ("systemctl", "loginctl", "crontab"):
        (orch.dir / "bin" / program).write_text(f'#!/bin/sh\necho "$*" >> {orch.dir}/{program}.calls\n')
        (orch.dir / "bin" / program).chmod(0o755)
    orch.env.update(PATH=f"{orch.dir}/bin:{os.environ['PATH']}", XDG_CONFIG_HOME=str(orch.dir / "config"))
    orch.inventory(NIGHTLY)
    folder = orch.dir / "config/systemd/user"
    assert "OnCalendar=*-*-* 03:00:00" in orch("schedule", "install", "--dry-run").stdout
    assert not folder.exists() and not (orch.dir / ".orch").exists()

    done = orch("schedule", "install", "--out", '100% "$HOME" it\'s.html')
    assert "enable-linger" in done.stderr and done.stdout.count(" 03:00") == 3
    service, timer = sorted(folder.iterdir())
    assert '100%% \\"$$HOME\\" it\'s.html"' in service.read_text()
    verdict = subprocess.run([analyze, "verify", service, timer], capture_output=True, text=True)
    assert verdict.returncode == 0 and "orch-" not in verdict.stderr, verdict.stderr
    assert f"--user enable {timer.name}" in (orch.dir / "systemctl.calls").read_text()
    assert "installed with systemd" in orch("schedule", "list").stdout
    orch("schedule", "remove")
    assert list(folder.iterdir()) == []


def test_other_crontab_lines_are_left_as_they_are(orch):
    with Cron(orch.dir / "cron") as cron:
        orch.env["PATH"] = f"{cron.bin}:{os.environ['PATH']}"
        theirs = b'MAILTO=""\n# caf\xe9 \x0c\n\n0 0 29 2 * true orch schedule run nightly  \n'
        cron.write(theirs)
        orch.inventory(NIGHTLY)
        (orch.dir / "other.yaml").write_text(NIGHTLY)
        other = ("--inventory", "other.yaml", "--store", "other")
        orch("schedule", "install", "--using", "cron", *other)
        both = cron.read()
        orch("schedule", "install", "--using", "cron")
        orch.inventory(NIGHTLY.replace("0 3", "0 4"))
        assert "now has [0 4 * * *]" in orch("schedule", "list").stderr
        orch("schedule", "install", "--using", "cron")
        [ours] = cron.read().removeprefix(both).splitlines()
        assert ours.startswith(b"0 4 * * * ")

        orch.inventory("broken: [")
        orch("schedule", "remove", "weekly", expect=2)
        orch("schedule", "remove", "nightly")
        assert cron.read() == both
        orch("schedule", "remove", *other)
        assert cron.read() == theirs


def test_install_warns_of_what_an_unattended_pass_lacks(orch):
    for name, passphrase in (("locked", "a passphrase"), ("open", "")):
        keygen = [needs.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", passphrase]
        subprocess.run([*keygen, "-f", orch.dir / name], check=True)
    (orch.dir / "ssh").write_text(
        f"Host a\n IdentityFile {orch.dir}/locked\nHost b\n IdentityFile {orch.dir}/open\n"
    )
    orch.inventory(NIGHTLY.replace("here: {local: true}", "a: {}, b: {}") + "alerts: {webhook: '${HOOK}'}")
    orch.env["HOOK"] = "s3cret"
    install = ("schedule", "install", "--using", "cron", "--dry-run", "--ssh-config", "ssh")
    said = orch(*install).stderr
    assert "variables: HOOK" in said and "without a passphrase for a." in said
    (orch.dir / "secrets").write_text("HOOK=s3cret\n")
    (orch.dir / "secrets").chmod(0o644)
    done = orch(*install, "--env-file", "secrets")
    assert "HOOK" not in done.stderr and "chmod 600" in done.stderr and "s3cret" not in done.stdout


def test_a_suite_rents_only_with_a_cost_cap(orch):
    orch.inventory("""
        hosts: {box: {rent: {provider: vast, gpu: RTX 3090, max_usd_per_hour: 0.3}}}
        suites: {nightly: {hosts: box, schedule: "0 3 * * *"}}
    """)
    assert "max_cost" in orch("schedule", "install", "--dry-run", expect=2).stderr
    done = orch("schedule", "run", "nightly", expect=2)
    assert "max_cost" in done.stderr and "NEW suite nightly" in done.stdout
    assert orch.store().runs() == []
    orch.inventory("hosts: {box: {rent: {provider: vast, instance: 7}}}\nsuites: {nightly: {hosts: box}}")
    assert not one_pass.request_for(load(orch.dir / "inventory.yaml"), "nightly").yes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_an_env_file_reads_the_same_in_any_unicode(tmp_path, encoding):
    (tmp_path / "env").write_text("HOOK=s3crét\r\n", encoding=encoding)
    assert unattended.read_env_file(tmp_path / "env") == {"HOOK": "s3crét"}


def test_an_env_file_in_a_code_page_is_bad_input(tmp_path):
    (tmp_path / "env").write_text("HOOK=s3crét\n", encoding="cp1252")
    with pytest.raises(BadInput, match=r"UTF-8.*cp1252"):
        unattended.read_env_file(tmp_path / "env")


def test_a_suite_that_can_never_run_is_refused_and_stops_nothing_else(orch):
    orch.inventory("""\
        hosts: {here: {local: true}}
        suites:
          good: {workloads: {gemm: {seconds: 1.50}}, schedule: "0 3 * * *"}
          bad:
            workloads: {gemm: {seconds: 0}}
            schedule: "0 3 * * *"
    """)
    install = ("schedule", "install", "--using", "cron", "--dry-run")
    cause = "'0' is not a valid seconds for gemm"
    for words in ((*install, "bad"), install, ("run", "--suite", "bad"), ("schedule", "run", "bad")):
        assert f"inventory.yaml:5: suites.bad: {cause}" in orch(*words, expect=2).stderr
    assert cause in orch("run", "--workloads", "gemm", "--set", "seconds=0", expect=2).stderr
    orch(*install, "good")


def test_a_suite_with_too_many_combinations_is_not_installed(orch):
    sweep = list(range(1, 41))
    orch.inventory(
        NIGHTLY.replace("schedule:", f"workloads: {{lstm: {{batch: {sweep}, hidden: {sweep}}}}}, schedule:")
    )
    assert "combinations" in orch("schedule", "install", "--dry-run", expect=2).stderr
