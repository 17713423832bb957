"""Whole runs through SSH, on hardware that changes during a trial."""

import json
import textwrap

import pytest

from ..rig import needs
from ..rig.docker import BASE, NO_ENGINES, Dockerd
from ..rig.hardware import Nvidia, Tree
from ..rig.sshd import Sshd

ROOT = str(needs.REPOSITORY)
VEGA = """
    import json, os, sys, time
    sys.path.insert(0, os.environ["RIG"])
    from hardware import Tree

    def say(**event):
        with open(os.environ["ORCH_RESULT"], "a") as file:
            print(json.dumps({**event, "at": time.time()}), file=file)

    def work(items, **sensors):
        tree.set_amd(**sensors)
        for _ in range(14):
            time.sleep(0.25)
            say(event="step", seconds=0.25, items=items)

    tree = Tree(os.environ["ORCH_SYSROOT"])
    say(event="start")
    work(100, load=99, temperature=70, clock=1600, power=200)
    work(75, temperature=87, clock=1200) if os.environ["FANS"] == "low" else work(100)
    say(event="stop")
    tree.set_amd(load=0, clock=852, power=10)
    time.sleep(1)
    say(event="result", value=1, valid=True)
"""
# The second card overheats, but only while the first works too.
NEIGHBOURS = """
    import fcntl, json, os, pathlib, sys, time
    sys.path.insert(0, os.environ["RIG"])
    from hardware import replace

    state, ours = pathlib.Path(os.environ["STATE"]), os.environ["CUDA_VISIBLE_DEVICES"]

    def load(percent):
        with open(f"{state}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            cards = json.loads(state.read_text())["cards"]
            card = next(card for card in cards if card["uuid"] == ours)
            card.update({"utilization.gpu": percent, "power.draw": 30 + 3 * percent})
            hot = all(card["utilization.gpu"] for card in cards)
            cards[1]["temperature.gpu"] = 91 if hot else 60
            cards[1]["clocks_throttle_reasons.active"] = hex(0x20 * hot)
            replace(state, json.dumps({"cards": cards}))

    load(100)
    time.sleep(3.5)
    load(0)
"""


def prepare(orch, sshd, script, hosts):
    orch.use(sshd)
    (orch.dir / "work.py").write_text(textwrap.dedent(script))
    rig = {"RIG": f"{ROOT}/tests/rig", **NO_ENGINES}
    lines = "".join(f"\n  {name}: {{{orch.host_keys(name, **rig, **env)}}}" for name, env in hosts.items())
    orch.inventory(
        f"hosts:{lines}\nworkloads:\n  work: {{command: python3 work.py, files: [work.py], device: any}}"
    )


def test_the_vega_story_beside_a_cool_card_and_a_host_without_sensors(orch, sshd, tmp_path):
    hosts = {
        "hot": {**Tree(tmp_path / "hot").amd_card().env, "FANS": "low"},
        "cool": {**Tree(tmp_path / "cool").amd_card().env, "FANS": "high"},
        "blind": {**Tree(tmp_path / "blind").env, "FANS": "low"},
    }
    prepare(orch, sshd, VEGA, hosts)
    said = orch("run", "--workloads", "work", "--trials", "1")
    cells = {cell["host"]: cell for cell in orch.cells()}
    verdicts = {name: (cell["device"], cell["throttle"]) for name, cell in cells.items()}
    assert verdicts == {"hot": ("gpu0", "thermal"), "cool": ("gpu0", "none"), "blind": ("cpu", "unknown")}
    assert cells["cool"]["energy_j"] > 900 and cells["blind"]["energy_j"] is None
    assert "thermal" in said.stdout
    orch("report", "--out", "report.html")
    page = (orch.dir / "report.html").read_text()
    assert "87 C, clock down 25 % from 1600 to 1200 MHz, fan at 40 %; an estimated" in page


@pytest.mark.parametrize(("device", "second"), [("each", "none"), ("together", "thermal")])
def test_a_fault_that_shows_only_when_the_cards_run_together(orch, sshd, tmp_path, device, second):
    cards = Nvidia(tmp_path / "bin", count=2)
    prepare(orch, sshd, NEIGHBOURS, {"box": {**cards.env, "STATE": str(cards.file)}})
    orch("run", "--workloads", "work", "--trials", "1", "--device", device)
    assert {cell["device"]: cell["throttle"] for cell in orch.cells()} == {"gpu0": "none", "gpu1": second}


def test_a_cpu_command_that_uses_a_card_is_warned_of(orch, sshd, tmp_path):
    cards = Nvidia(tmp_path / "bin", count=2)
    script = NEIGHBOURS.replace('os.environ["CUDA_VISIBLE_DEVICES"]', json.dumps(cards.uuids[1]))
    prepare(orch, sshd, script, {"box": {**cards.env, "STATE": str(cards.file)}})
    orch("run", "--trials", "1", "--file", "work.py", "--", "python3", "work.py")
    (cell,) = orch.cells()
    (warning,) = [warning for warning in cell["warnings"] if warning["kind"] == "gpu-used"]
    assert cell["device"] == "cpu" and warning["message"].startswith("gpu1 ")


def test_a_host_that_is_a_container_with_a_cpu_quota(orch, tmp_path):
    needs.program("sshd")
    with Dockerd() as docker:
        # With a high weight at the top, it reaches its quota on a loaded machine too.
        top = "-.slice" if docker("info", "-f", "{{.CgroupDriver}}") == "systemd" else "/"
        limits = ["--cpus=0.5", "--memory=512m", "--cpu-shares=100000", f"--cgroup-parent={top}"]
        box = docker("run", "-d", "--init", "--network", "none", *limits, docker.need(BASE), "sleep", "600")
        inside = f'ForceCommand docker exec -i {box} sh -c "$SSH_ORIGINAL_COMMAND"'
        with Sshd(tmp_path / "sshd", options=[inside], env=docker.env) as sshd:
            orch.use(sshd)
            orch.inventory("hosts: {box: {connect_timeout: 120}}")
            (host,) = orch.json("probe", "--json")["hosts"]
            assert (host["cpu"]["usable_threads"], host["cpu"]["quota_cores"]) == (1, 0.5)
            assert host["memory"]["usable_bytes"] == 512 << 20 < host["memory"]["total_bytes"]
            spin = "for n in 1 2 3 4; do timeout 3 sh -c 'while :; do :; done' & done; wait"
            orch("run", "--trials", "1", "--", "sh", "-c", spin)
    assert [cell["throttle"] for cell in orch.cells()] == ["quota"]
