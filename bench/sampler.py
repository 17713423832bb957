"""What watching costs: the sampler's share of a core, a score under orch, and judging 5,000 cells."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from orchestrator.agent.hardware.probe import cpu, gpus
from orchestrator.agent.hardware.sensors.sampler import Sampler
from orchestrator.agent.protocol.probe import Probe
from orchestrator.agent.protocol.samples import Samples
from orchestrator.analysis import energy, fairness, throttle
from orchestrator.records import Cell, Machine, Run, Status, Trial
from tests.rig.cli import Orch
from tests.rig.hardware import Nvidia, Tree

from . import pairs

# On every usable CPU, so that whatever orch takes is taken from the workload.
WORKLOAD = """
import multiprocessing, os, sys, time

def count(seconds):
    rounds, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        sum(range(2000))
        rounds += 1
    return rounds / seconds

if __name__ == "__main__":
    cpus = len(os.sched_getaffinity(0))
    with multiprocessing.Pool(cpus) as pool:
        print("score", sum(pool.map(count, [float(sys.argv[1])] * cpus, 1)))
"""


def share_of_a_core(env: dict[str, str], seconds: float) -> float:
    """Per cent, over all of the sampler's threads. A stand-in nvidia-smi's own time would say nothing."""
    with (
        mock.patch.dict(os.environ, env),
        Sampler(Probe(cpu=cpu.describe(), gpus=gpus.describe()[0])) as sampler,
    ):
        recording = sampler.begin()
        started, used = time.monotonic(), time.process_time()
        time.sleep(seconds)
        samples = recording.end()
        share = 100 * (time.process_time() - used) / (time.monotonic() - started)
    assert len(samples.times) >= seconds and not samples.warnings, samples.warnings
    return share


def big_host(folder: Path) -> Tree:
    tree = Tree(folder).cpus(64, threads_per_core=2, sockets=2).cpu_sensors().cpu_sensors(package=1)
    lines = [f"cpu{number} 7400123 120 310456 91000789 4100 0 2200 0 0 0" for number in ["", *range(128)]]
    tree.write(
        "proc",
        {"stat": "\n".join([*lines, "intr" + " 0" * 2000]), "vmstat": Path("/proc/vmstat").read_text()},
    )
    return tree


def score_ratio(folder: Path, seconds: float, budget_s: float) -> None:
    orch = Orch(folder)
    (folder / "count.py").write_text(WORKLOAD)
    command = [sys.executable, "count.py", str(seconds)]
    orch.inventory(f"""
        hosts: {{here: {{local: true, {orch.host_keys("here")}}}}}
        workloads:
          count:
            command: {" ".join(command)}
            files: [count.py]
            metric: {{name: speed, pattern: 'score ([0-9.]+)', unit: rounds/s, higher_is_better: true}}
    """)

    def under_orch() -> float:
        orch("run", "--workloads", "count", "--trials", "1")
        return orch.store().cells()[-1].values[0]

    def by_hand() -> float:
        return float(subprocess.check_output(command, cwd=folder, text=True).split()[1])

    try:
        pairs.compare("Score under orch over score by hand", under_orch, by_hand, ">= 0.99", 15, budget_s)
    finally:
        orch.close()


def judge_many(count: int) -> None:
    """Cells of three 30 s trials on a healthy card."""
    card = {"load_pct": 99, "temperature_c": 70, "clock_mhz": 1700, "power_w": 300.5, "pcie_width": 16}
    card |= dict.fromkeys(
        ["power_cap_pct", "hw_slowdown_pct", "sw_thermal_pct", "hw_thermal_pct", "power_brake_pct"], 0
    )
    host = {"load_pct": 12.5, "others_cores": 0.01, "steal_pct": 0, "swap_mib_per_s": 0}
    samples = {
        name: {key: [value] * 61 for key, value in its.items()}
        for name, its in [("gpu0", card), ("cpu", host)]
    }
    samples["t"] = [number / 2 for number in range(61)]
    trials = [
        Trial(number, Status.OK, 1.0, span=[2.2, 29.9], samples=Samples.parse(samples))
        for number in (1, 2, 3)
    ]
    machine = Machine("box", Probe.parse({"gpus": [{"pcie": {"max_width": 16}, "power_limit_w": 350}]}))
    cell = Cell(
        Run(1, "", 0), machine, "gpu0", "bert", "1", {}, "speed", "1/s", True, Status.OK, trials=trials
    )
    for _ in range(count):
        throttle.judge(cell), fairness.warnings(cell), energy.measure(cell)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="of sampling, for each figure")
    parser.add_argument("--budget", type=float, default=150, help="seconds for the comparison; 0 skips it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        amd = big_host(folder / "amd")
        for number in range(8):
            amd.amd_card(number)
        hosts = {
            "this machine": {},
            "128 CPUs and 8 AMD cards": amd.env,
            "128 CPUs and 8 NVIDIA cards": big_host(folder / "nvidia").env | Nvidia(folder / "bin", 8).env,
        }
        for name, env in hosts.items():
            pairs.figure(f"Sampler, % of one core, {name}", share_of_a_core(env, options.seconds), "<= 0.5")
        pairs.figure("Seconds to judge 5,000 cells", pairs.seconds(lambda: judge_many(5000)))
        if options.budget:
            score_ratio(folder / "orch", 2, options.budget)


if __name__ == "__main__":
    main()
