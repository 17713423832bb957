"""linpack against netlib HPL and the best DGEMM, and its memory. Usage: python -m bench.linpack [N]"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from . import pairs
from .harness_run import environment, workload

HPCC_EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
HPL_BLOCK = 256
HPL_RUNS = 20  # the most problem sizes that HPL's input takes


@contextlib.contextmanager
def netlib_hpl(n: int, ranks: int, kernel: str | None) -> Iterator[Callable[[], float]]:
    """Gives a function that runs HPL once and returns its GFLOPS.

    hpcc spends minutes on other tests before HPL. So it starts once, with one N many times over, and is
    paused after each solve, while it checks the answer and its clock is not running.
    """
    lines = HPCC_EXAMPLE.read_text().splitlines()
    down = max(rows for rows in range(1, int(ranks**0.5) + 1) if ranks % rows == 0)
    settings = {4: HPL_RUNS, 5: f"{n} " * HPL_RUNS, 7: HPL_BLOCK, 10: down, 11: ranks // down}
    variables = {"OPENBLAS_NUM_THREADS": "1", **({"OPENBLAS_CORETYPE": kernel} if kernel else {})}
    command = ["mpirun", "--allow-run-as-root", "--bind-to", "core", "-np", str(ranks), "hpcc"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "hpccinf.txt").write_text(
            "".join(f"{settings.get(i, s)}\n" for i, s in enumerate(lines))
        )
        output = Path(folder, "hpccoutf.txt")
        output.touch()
        mpirun = subprocess.Popen(command, cwd=folder, env=environment(**variables), stdin=subprocess.DEVNULL)

        def signal_ranks(number: int) -> None:
            for pid in subprocess.run(["pgrep", "-P", str(mpirun.pid)], capture_output=True).stdout.split():
                os.kill(int(pid), number)

        def scores() -> list[str]:
            text = output.read_text()
            if "...... FAILED" in text:
                sys.exit("HPL failed its residual test")
            return re.findall(rf"^W[RC]\S+ +{n} .* (\S+)\n", text, re.M)

        def solve() -> float:
            before = len(scores())
            signal_ranks(signal.SIGCONT)
            while len(scores()) == before:
                if mpirun.poll() is not None:
                    sys.exit("hpcc ended before its next HPL result")
                time.sleep(0.1)
            signal_ranks(signal.SIGSTOP)
            return float(scores()[-1])

        try:
            solve()
            yield solve
        finally:
            signal_ranks(signal.SIGCONT)
            mpirun.terminate()
            mpirun.wait()


def main(n: int) -> None:
    first = workload("linpack.py", n=n)
    details = first["details"]
    print(
        f"linpack N={n}:",
        {key: details[key] for key in ("blas", "kernel", "lu", "threads")},
        first["carry"]["tried"],
    )
    allowed = 1.15 * 8 * n**2 + 400e6
    pairs.figure("linpack peak memory, MB", details["peak_memory_bytes"] / 1e6, f"<= {allowed / 1e6:.0f}")

    def ours() -> float:
        return workload("linpack.py", first["carry"], n=n)["value"]

    best = workload("gemm.py", precision="fp64", seconds=1)["carry"]

    def dgemm() -> float:
        return workload("gemm.py", best, precision="fp64", seconds=2)["value"]

    pairs.compare("linpack / best DGEMM (aim 0.92)", ours, dgemm, ">= 0.85", pairs=7, budget_s=90)
    if not (shutil.which("hpcc") and shutil.which("mpirun") and HPCC_EXAMPLE.exists()):
        print("linpack / netlib HPL: not measured; install Debian's hpcc and libopenblas0-pthread")
        return
    kernel = {"avx512": "SkylakeX", "avx2": "Haswell"}.get(details["isa"])
    with netlib_hpl(n, details["threads"], kernel) as hpl:
        pairs.compare("linpack / netlib HPL (aim 1.10)", ours, hpl, ">= 1.0", pairs=7, budget_s=210)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
