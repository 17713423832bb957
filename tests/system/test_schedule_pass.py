"""Real passes, against sshd hosts, a webhook and an SMTP server."""

import os

import pytest

from orchestrator.records import Status
from orchestrator.schedule.locks import locked
from orchestrator.store import schedules

from ..rig import wait
from ..rig.cron import Cron
from ..rig.disks import Disk
from ..rig.mail import Mail
from ..rig.nights import Nights, cell
from ..rig.vast import BAD_KEY, FakeVast
from ..rig.webhook import SECRET, Webhook

# Each trial takes the first line of its host's file, and leaves the last line there for good.
SCORE = """#!/bin/sh
while [ -e "$SCORES.hold" ]; do touch "$SCORES.held"; sleep 0.1; done
echo "the webhook is at: $HOOK"
echo "score $(head -n 1 "$SCORES")"
if [ "$(wc -l < "$SCORES")" -gt 1 ]; then sed -i 1d "$SCORES"; fi
"""


def idle_sysroot(folder):
    """A pass leaves a machine that is in use alone, and the one that runs the tests is in use."""
    (folder / "proc").mkdir(parents=True)
    for path in ("sys", "proc/cpuinfo", "proc/meminfo"):
        (folder / path).symlink_to(f"/{path}")
    return str(folder)


def fleet(orch, sshd, alerts, **scores):
    orch.use(sshd)
    (orch.dir / "score.sh").write_text(SCORE)
    sysroot = idle_sysroot(orch.dir / "sysroot")
    hosts = ", ".join(
        f"{name}: {{{orch.host_keys(name, SCORES=str(orch.dir / name), ORCH_SYSROOT=sysroot)}}}"
        for name in scores
    )
    orch.inventory(f"""
        hosts: {{{hosts}}}
        workloads:
          score:
            command: sh score.sh
            files: [score.sh]
            metric: {{name: speed, pattern: 'score ([0-9.]+)', unit: ops, higher_is_better: true}}
        suites:
          nightly: {{workloads: [score], trials: 1, schedule: "* * * * *", hosts_at_once: 2}}
        alerts: {alerts}
    """)
    for name, score in scores.items():
        (orch.dir / name).write_text(f"{score}\n")


def test_cron_fires_a_pass_that_tells_people(orch, sshd):
    with Webhook() as hook, Mail() as mail, Cron(orch.dir / "cron") as cron:
        email = f'{{to: [ops@example.org], from: orch@example.org, server: "{mail.server}"}}'
        fleet(orch, sshd, f'{{webhook: "${{HOOK}}", email: {email}}}', a=100, b=70, c=100)
        inventory = orch.dir / "inventory.yaml"  # a local host inherits the pass's own environment
        inventory.write_text(inventory.read_text().replace("{a: {", "{a: {local: true, "))
        (orch.dir / "secrets.env").write_text(f"HOOK={hook.url}\n")
        orch.env["PATH"] = f"{cron.bin}:{os.environ['PATH']}"
        report = orch.dir / "it's 100% $HOME" / "fleet #1.html"
        orch("schedule", "install", "--using", "cron", "--env-file", "secrets.env", "--out", report)
        log = orch.dir / ".orch/schedule-nightly.log"
        cron.start()
        wait.until(log.exists, timeout=150)
        orch("schedule", "remove")
        wait.until(lambda: "findings" in log.read_text() or "Traceback" in log.read_text(), timeout=300)

    assert len(hook.texts) == len(mail.messages) == 1, log.read_text()
    assert "b:cpu score outlier" in hook.texts[0] and "30 % slower" in mail.messages[0].get_content()
    assert "30 % slower" in report.read_text()
    assert not [path for path in (orch.dir / ".orch").glob("*.*") if SECRET.encode() in path.read_bytes()]


def test_a_fluke_is_silent_a_fault_is_told_once_and_passes_do_not_overlap(orch, sshd):
    def values():
        return [each.values[0] for each in orch.store().cells() if each.status is Status.OK]

    with Webhook() as hook:
        fleet(orch, sshd, f'{{webhook: "{hook.url}"}}', a="100\n50\n100\n50\n50\n50\n100")
        (orch.dir / "a.hold").touch()
        first = orch.start("schedule", "run", "nightly")
        wait.until(lambda: (orch.dir / "a.held").exists() or first.poll() is not None)
        assert first.poll() is None, first.communicate()
        assert "still running" in orch("schedule", "run", "nightly", expect=3).stderr
        elsewhere = orch(
            "schedule", "run", "nightly", "--store", "another", "--out", "another.html", expect=3
        )
        assert "passed over: a" in elsewhere.stderr and "No host was measured" in elsewhere.stderr
        (orch.dir / "a.hold").unlink()
        assert first.wait() == 0 and (orch.dir / "reports/index.html").exists()

        orch("schedule", "run", "nightly")
        assert values() == [100, 50, 100] and hook.texts == []
        orch("schedule", "run", "nightly", expect=1)
        orch("schedule", "run", "nightly", expect=1)
        assert values()[3:] == [50, 50, 50] and len(hook.texts) == 1
        orch("schedule", "run", "nightly")
    assert "NEW a:cpu score regression" in hook.texts[0] and "RESOLVED a:cpu score" in hook.texts[1]


def test_a_box_left_behind_is_told_once_and_resolved_only_when_it_is_gone(orch):
    with Webhook() as hook, FakeVast(orch.dir / "vast") as vast:
        orch.inventory(f"""
            hosts: {{box: {{rent: {{provider: vast, gpu: RTX 3090}}}}}}
            suites: {{nightly: {{hosts: box, workloads: [linpack], max_cost: 1}}}}
            alerts: {{webhook: "{hook.url}"}}
        """)
        orch.env.update(vast.env)
        vast.offer(0.2, box={"actual_status": "exited"})
        vast.always.update(destroy=BAD_KEY, show=BAD_KEY)
        assert "NOT DESTROYED" in orch("schedule", "run", "nightly", expect=1).stderr
        vast.always.clear()
        orch("schedule", "run", "nightly", expect=1)
        assert len(hook.texts) == 1
        vast.remove(9000)
        orch("schedule", "run", "nightly", expect=1)
    told, resolved = hook.texts
    assert "NEW box unreachable" in told and "orch rentals destroy 9000" in told
    assert "RESOLVED box failed (rented box" in resolved


def test_a_pass_that_hangs_or_has_lost_its_suite_is_an_alert(orch, sshd):
    with Webhook() as hook:
        fleet(orch, sshd, f'{{webhook: "{hook.url}"}}', a=100)
        Nights(orch.store(), days_ago=5).add(cell("a", Status.PENDING), suite="nightly")
        with locked(orch.dir / ".orch/schedule-nightly.lock", wait=True):
            orch("schedule", "run", "nightly", expect=3)
        orch("schedule", "run", "typo", expect=2)
        schedules.write(orch.store(), "renamed", "0 3 * * *")
        orch("schedule", "run", "renamed", expect=2)
    hung, lost = hook.texts
    assert "NEW a stale" in hung and "has no suite 'renamed'" in lost and "RESOLVED" not in lost


@pytest.mark.parametrize("fault", [Disk.make_read_only, Disk.use_up_bytes], ids=["read-only", "full"])
def test_a_pass_that_cannot_write_its_store_is_an_alert(orch, sshd, fault):
    with Webhook() as hook, Disk(orch.dir / "disk") as disk:
        fleet(orch, sshd, f'{{webhook: "{hook.url}"}}', a=100)
        one_pass = ("--store", disk.path / "store", "schedule", "run", "nightly")
        orch(*one_pass)
        fault(disk)
        assert "Traceback" not in orch(*one_pass, expect=1).stderr
        disk.mend()
        orch(*one_pass)
    [text] = hook.texts
    assert "FAILED suite nightly: Cannot use the store" in text


@pytest.mark.parametrize("lock", ["schedule-nightly.lock", "alerts.lock"])
def test_so_is_one_that_cannot_open_a_lock_there(orch, sshd, lock):
    with Webhook() as hook:
        fleet(orch, sshd, f'{{webhook: "{hook.url}"}}', a=100)
        (orch.store().folder / lock).mkdir()
        orch("schedule", "run", "nightly", expect=1)
    [text] = hook.texts
    assert "FAILED suite nightly: Cannot use the store" in text and lock in text


def test_a_pass_that_can_measure_nothing_exits_as_a_run_does(orch):
    orch.inventory(f"""
        hosts: {{a: {{local: true, {orch.host_keys("a", ORCH_SYSROOT=idle_sysroot(orch.dir / "sysroot"))}}}}}
        workloads: {{card: {{command: "true", device: gpu}}}}
        suites: {{nightly: {{workloads: [card], device: gpu99}}}}
    """)
    orch("run", "--suite", "nightly", expect=3)
    assert "Nothing was measured on a: the host has no" in orch("schedule", "run", "nightly", expect=3).stderr
