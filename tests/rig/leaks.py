"""One real run against a provider that lies, with seeded signals, then `orch rentals`. Shared with the bench.

What counts is what the fake provider holds and what the trials wrote, never what orch believes.
"""

import json
import os
import random
import re
import select
import signal
import socket
import threading
import time
from dataclasses import dataclass, field

from orchestrator.rentals import ledger

from .gpueater import LOGIN, FakeGpuEater
from .hardware import Nvidia
from .lies import Liar
from .trials import processes_of, stored
from .vast import FakeVast
from .wait import until

TRIALS = 2
# The line is a trial's last act, and its score is the same number, so the store can be checked against it.
SCRIPT = 'sleep 0.2; score=1$(date +%N); echo "score $score"; echo $score >> "$WRITTEN"\n'
STRANGERS = [None, "mine", "orch-0001-0123456789abcdef", "orch-0001-", "orch"]
SIGNALS = [["SIGINT"], ["SIGINT", "SIGINT"], ["SIGTERM"], ["SIGKILL"], ["SIGKILL"]]
LONGEST_RUN_SECONDS = 500


@dataclass
class Outcome:
    faults: list = field(default_factory=list)
    trials: int = 0
    boxes: int = 0
    lost_or_doubled: list = field(default_factory=list)
    leftovers: list = field(default_factory=list)
    silent_leaks: list = field(default_factory=list)
    strangers_touched: list = field(default_factory=list)

    @property
    def clean(self):
        return not (self.lost_or_doubled or self.leftovers or self.silent_leaks or self.strangers_touched)


def one_run(orch, seed, slow=True):
    """Without `slow`, no fault that costs half a minute is dealt."""
    rng = random.Random(seed)
    kind = FakeVast if rng.random() < 0.7 else FakeGpuEater
    with kind(orch.dir / "provider") as fake, socket.create_server(("127.0.0.1", 0)) as strangers_port:
        scenario = _Scenario(orch, fake, rng, strangers_port.getsockname()[1], slow)
        scenario.run()
        scenario.recover()
        scenario.check_trials()
        touched = [id for id in scenario.strangers if id in fake.touched or id not in fake.instances]
        dialled = select.select([strangers_port], [], [], 0)[0]
        scenario.outcome.strangers_touched = touched + ["a login"] * len(dialled)
        return scenario.outcome


class _Scenario:
    def __init__(self, orch, fake, rng, strangers_port, slow):
        self.outcome = Outcome()
        self._orch, self._fake = orch, fake
        self._hosts = ["a", "b"] if rng.random() < 0.2 else ["a"]
        self.strangers = self._fill_account(rng, strangers_port)
        self._signals = rng.choice(SIGNALS) if rng.random() < 0.5 else []
        self._signal_at = rng.choice(
            ["create", "create", "list", "attach", "destroy", "show", "trial", "trial"]
        )
        self._signal_delay = rng.choice([0, rng.uniform(0, 1)])
        self._sent, self._once = [], threading.Lock()
        self._liar = Liar(fake, rng, self.strangers, slow, self._maybe_signal)
        self._controller = None

    def _fill_account(self, rng, port):
        orch, fake = self._orch, self._fake
        labels = STRANGERS + [None] * rng.choice([0, 0, 30])  # then ours is not on the first page
        if isinstance(fake, FakeVast):
            orch.env.update(fake.env)
            for number in range(6):
                fake.offer(0.2 + number / 100)
            wish = "provider: vast, gpu: RTX 3090"
            fields = {"actual_status": "running", "ssh_host": "127.0.0.1", "ssh_port": port}
        else:
            orch.env["GPUEATER_URL"] = fake.url
            (orch.dir / ".eater").write_text(json.dumps({"gpueater": LOGIN}))
            wish = "provider: gpueater, gpu: P4000"
            fields = {"ipv4": "127.0.0.1", "sshd_port": port}
        (orch.dir / "tmp").mkdir()
        orch.env.update(TMPDIR=str(orch.dir / "tmp"), ORCH_SSH_CONFIG=os.devnull, ORCH_BOOT_TIMEOUT="90s")
        (orch.dir / "trial.sh").write_text(SCRIPT)
        card = Nvidia(orch.dir / "nvidia").env
        keys = {name: orch.host_keys(name, WRITTEN=str(self._written(name)), **card) for name in self._hosts}
        hosts = "".join(f"  {name}: {{rent: {{{wish}}}, {keys[name]}}}\n" for name in self._hosts)
        orch.inventory(
            f"hosts:\n{hosts}workloads:\n  w: {{command: sh trial.sh, files: [trial.sh], "
            "metric: {pattern: 'score ([0-9]+)'}}\n"
        )
        return [fake.add_instance(label, **fields) for label in labels]

    def _written(self, host):
        return self._orch.dir / f"written-{host}"

    def _ours(self):
        return [id for id in list(self._fake.instances) if id not in self.strangers]

    def _maybe_signal(self, moment):
        if moment == "list" and not self._fake.containers:
            return
        if moment == self._signal_at and self._signals and self._once.acquire(blocking=False):
            sender = threading.Timer(self._signal_delay, self._send_signals)
            sender.start()
            if not self._signal_delay:
                sender.join()

    def _send_signals(self):
        for name in self._signals:
            if self._controller.poll() is None:
                self._sent.append(name)
                self._controller.send_signal(getattr(signal, name))
                time.sleep(0.05)

    def run(self):
        options = ("--workloads", "w", "--trials", TRIALS, "--wait", "0s", "--yes", "--max-cost", 5)
        log = self._orch.dir / "said"
        with log.open("w") as file:
            self._controller = self._orch.start("run", "--hosts", "*", *options, stdout=file, stderr=file)

        def ended():
            if self._written("a").exists():
                self._maybe_signal("trial")
            return self._controller.poll() is not None

        until(ended, LONGEST_RUN_SECONDS, f"the run to end, after {self._liar.dealt}")
        self._signals, said = [], log.read_text()
        assert "Traceback" not in said, said
        self._liar.settle()
        # A late box that nothing announced can come after the run's last look. `orch rentals` must find it.
        alive = [id for id in self._ours() if id not in self._liar.unannounced]
        self.outcome.silent_leaks += [f"{id}, by the run" for id in alive if not self._was_named(id, said)]

    def _was_named(self, id, said):
        """Whether the user was told of this box, or of one with its label, which `destroy` takes along."""
        label = self._fake.labels[id]
        names = {label, *(name for name, other in self._fake.labels.items() if other == label)}
        if "SIGKILL" in self._sent:
            warning = self._orch("runs").stderr
            return any(f"instance {name} (" in warning for name in names)
        named = any(re.search(rf"NOT DESTROYED: \w+ instance {name} ", said) for name in names)
        return self._controller.returncode != 0 and (named or "NOT CHECKED" in said)

    def recover(self):
        """What a user does next: `orch rentals`, while the provider may still fail, and what it advises."""
        orch, fake, outcome = self._orch, self._fake, self.outcome
        self._liar.may_hide = False
        listed = orch("rentals", expect=None)
        if listed.returncode == 0:
            outcome.silent_leaks += [f"{id}, by `orch rentals`" for id in self._ours()]
        self._liar.stop()
        if listed.returncode or getattr(fake, "keys", None):
            store = orch.store()
            for entry in ledger.entries(store):  # as it will be in a few minutes
                entry.appears_by = min(entry.appears_by, time.time())
                ledger.save(store, entry)
            store.close()
            if "SIGKILL" in self._sent and "only on its boxes" in listed.stderr:
                orch("attach", expect=None)
            orch("rentals", "destroy", "--all", "--yes", expect=None)
        store = orch.store()
        outcome.leftovers = [
            *(f"box {id}" for id in self._ours()),
            *(f"key {id}" for id in getattr(fake, "keys", ())),
            *(f"open entry {entry.label}" for entry in ledger.entries(store) if not entry.ended),
            *(f"folder {path.name}" for path in (orch.dir / "tmp").glob("orch-rental-*")),
        ]
        store.close()
        if not self._ours():
            until(lambda: not processes_of(orch.dir), 30, "the boxes' processes to end")
        outcome.faults, outcome.boxes = self._liar.dealt + self._sent, len(fake.containers)

    def check_trials(self):
        cells = stored(self._orch)
        for host in self._hosts:
            path = self._written(host)
            written = [float(line) for line in path.read_text().split()] if path.exists() else []
            kept = [t.value for cell in cells if cell.host == host for t in cell.trials if t.status == "ok"]
            # A signal can fall between a trial's last line and its record. SIGKILL does not reach the box.
            spared = 1 if self._sent and "SIGKILL" not in self._sent else 0
            if kept != written[: len(kept)] or len(written) > min(TRIALS, len(kept) + spared):
                self.outcome.lost_or_doubled.append(f"{host} wrote {written}, and the store has {kept}")
            self.outcome.trials += len(kept)
