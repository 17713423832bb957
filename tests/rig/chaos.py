"""One real run over SSH, with seeded cuts and kills, then `orch attach`. Shared with the bench."""

import contextlib
import os
import random
import signal
import subprocess
import time

from .sshd import Relay
from .trials import assert_nothing_left, processes_of, stored
from .wait import until

HOSTS = ("a", "b")
TRIALS = 3
# The line is a trial's last act, and its score is the same number, so the store can be checked against it.
SCRIPT = """setsid sleep 600 &
sleep 0.$(($$ % 3 + 1))
echo "score $$"
echo $$ >> "$LEDGER-$1"
"""


def one_run(orch, sshd, seed):
    """Returns the faults that were dealt."""
    rng = random.Random(seed)
    orch.use(sshd)
    (orch.dir / "trial.sh").write_text(SCRIPT)
    with Relay(sshd.port) as relay:
        hosts = "".join(
            f"  {name}: {{port: {relay.port}, transport: {rng.choice(['fabric', 'openssh'])}, "
            f"{orch.host_keys(name, LEDGER=str(orch.dir / 'ledger' / name))}}}\n"
            for name in HOSTS
        )
        (orch.dir / "ledger").mkdir()
        orch.inventory(
            f"hosts:\n{hosts}workloads:\n  w: {{command: 'sh trial.sh {{k}}', files: [trial.sh], "
            f"params: {{k: [1, 2]}}, metric: {{pattern: 'score ([0-9]+)'}}}}\n"
        )
        controller = orch.start("run", "--workloads", "w", "--trials", TRIALS)
        assert "Run 0001" in controller.stderr.readline()
        dealt, harmed = [], []
        for _ in range(rng.randint(2, 5)):
            time.sleep(rng.expovariate(1 / 0.7))
            fault = rng.choice(
                ["cut", "cut", "controller", "controller", "server", "runner", "supervisor", "trial"]
            )
            dealt.append(fault)
            if fault == "cut":
                relay.cut()
            elif fault == "controller":
                controller.kill()
                controller.wait()
                controller = orch.start("attach")
            elif (host := _kill_one(orch, rng, fault)) and fault != "server":
                harmed.append(host)
        controller.communicate(timeout=300)
        orch("attach", expect=None)
    _check(orch, harmed)
    return dealt


def _kill_one(orch, rng, kind):
    sign = {"server": "orch_agent.server", "trial": "sh\0trial.sh"}.get(kind, f"orch_agent.job.{kind} ")
    host = rng.choice(HOSTS)
    for pid, command in processes_of(orch.dir).items():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ") as environ:
            if sign in command and f"ORCH_WORKDIR={orch.workdir(host)}\0" in environ.read():
                os.kill(pid, signal.SIGKILL)
                return host
    return None


def _check(orch, harmed):
    cells = stored(orch)
    assert len(cells) == 2 * len(HOSTS)
    assert cells[0].run.finished
    unrecorded = dict.fromkeys(HOSTS, 0)
    for cell in cells:
        ledger = orch.dir / "ledger" / f"{cell.host}-{cell.params['k']}"
        written = [float(line) for line in ledger.read_text().split()] if ledger.exists() else []
        kept = [trial.value for trial in cell.trials if trial.status == "ok"]
        assert kept == written[: len(kept)], f"{cell} against {written}"
        unrecorded[cell.host] += len(written) - len(kept)
        assert cell.status == ("ok" if len(kept) == TRIALS else "failed"), cell
        assert cell.status == "ok" or cell.host in harmed, cell
    # Only a kill in the instant between a trial's last line and its record can part the two.
    assert all(unrecorded[host] <= harmed.count(host) for host in HOSTS), unrecorded
    assert_nothing_left(orch)
    for lock in orch.locks():
        until(lambda lock=lock: subprocess.run(["flock", "--nonblock", lock, "true"]).returncode == 0, 5)
