"""HPL and torchrun through orch, against the same commands started by hand. Needs root, Slurm and hpcc."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.paths import WORKLOADS
from tests.rig.cli import Orch
from tests.rig.slurm import Slurm

from . import pairs

sys.path.append(str(WORKLOADS))

import hpl
from orch_harness import isa
from orch_harness.trial import Trial

TARGET = ">= 0.98"
MPIRUN = "mpirun --allow-run-as-root"
TRAINING = {"tokens": 256, "accum": 1, "seconds": 5}


def through_orch(orch: Orch, host: str, workload: str, params: dict[str, object]) -> dict:
    sets = [word for name, value in params.items() for word in ("--set", f"{name}={value}")]
    orch("run", "--hosts", host, "--device", "cpu", "--trials", 1, "--workloads", workload, *sets)
    return orch.cells("--run", "last")[0]


def run_script(script: str, folder: Path, slurm: Slurm | None) -> None:
    if slurm:
        options = ["--wait", "--nodes=2", "--exclusive", "--mem=0", f"--chdir={folder}", "--output=printed"]
        slurm("sbatch", *options, f"--wrap={script}")
    else:
        subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True)


def hpl_by_hand(n: int, ranks: int, slurm: Slurm | None) -> float:
    """With the same input, and the OpenBLAS kernel that a careful user would name."""
    kernel = {"avx512": "SkylakeX", "avx2": "Haswell"}.get(isa.widest(Trial()) or "")
    variables = "OPENBLAS_NUM_THREADS=1" + f" OPENBLAS_CORETYPE={kernel}" * bool(kernel)
    # The test cluster's nodes are one machine, and each is held to its own CPU already.
    placing = "--map-by node --bind-to none" if slurm else "--bind-to core"
    with tempfile.TemporaryDirectory() as name:
        hpl.write_input(folder := Path(name), n, ranks, is_hpcc=True)
        run_script(f"env -u OPENBLAS_L2_SIZE {variables} {MPIRUN} -n {ranks} {placing} hpcc", folder, slurm)
        return hpl.read_output((folder / "hpccoutf.txt").read_text(), n)[0]


def torchrun_by_hand(params: dict[str, object], slurm: Slurm) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "trial.json").write_text(json.dumps({"params": params, "nodes": {"count": 2}}))
        variables = f"PYTHONPATH={WORKLOADS} ORCH_TRIAL=trial.json GLOO_SOCKET_IFNAME=eth0"
        torchrun = f"{sys.executable} -m torch.distributed.run --nnodes=2 --master-addr=n1"
        each = f"{torchrun} --node-rank=$SLURM_PROCID --module orch_harness transformer.py"
        run_script(f"{variables} srun sh -c '{each}'", folder, slurm)
        found = re.search(r'"event": "result", "value": ([\d.]+)', (folder / "printed").read_text())
        assert found, (folder / "printed").read_text()
        return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="one small pair of each, to see that it works")
    parser.add_argument("--budget", type=float, default=600, help="seconds for each comparison")
    options = parser.parse_args()
    small = options.small
    n, effort = (1000, {"pairs": 1, "budget_s": 0}) if small else (8000, {"budget_s": options.budget})
    solve = {"engine": "hpl", "n": n}
    training = {**TRAINING, "nodes": 2, **({"tokens": 32, "seconds": 1} if small else {})}
    with tempfile.TemporaryDirectory() as folder, Slurm() as slurm:
        orch = Orch(folder)
        here, cluster = orch.host_keys("here"), slurm.host_keys(orch, "nodes: 2")
        orch.inventory(f"hosts:\n  here: {{local: true, {here}}}\n  cluster: {{local: true, {cluster}}}\n")
        ranks = orch.json("probe", "--json", "--hosts", "here")["hosts"][0]["cpu"]["usable_cores"]
        pairs.compare(
            f"HPL at N={n} on {ranks} ranks, GFLOPS over mpirun by hand",
            lambda: through_orch(orch, "here", "linpack", solve)["value"],
            lambda: hpl_by_hand(n, ranks, None),
            TARGET,
            **effort,
        )
        pairs.compare(
            f"HPL at N={n} on two Slurm nodes, GFLOPS over sbatch and mpirun by hand",
            lambda: through_orch(orch, "cluster", "linpack", solve)["value"],
            lambda: hpl_by_hand(n, 2, slurm),
            TARGET,
            **effort,
        )
        pairs.compare(
            "transformer on two Slurm nodes, tokens/s over sbatch and torchrun by hand",
            lambda: through_orch(orch, "cluster", "transformer", training)["value"],
            lambda: torchrun_by_hand(training, slurm),
            TARGET,
            **effort,
        )
        orch.close()


if __name__ == "__main__":
    main()
