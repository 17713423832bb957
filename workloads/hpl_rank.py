"""usage: hpl_rank.py ISA pin|float PROGRAM. Each MPI rank starts as this, on its own node."""

from __future__ import annotations

import os
import sys

from orch_harness import cores, isa
from orch_harness.trial import Trial


def main(vectors: str, binding: str, program: str) -> None:
    # A distribution's OpenBLAS takes a CPU newer than itself for a very old one, so name the kernel.
    trial = Trial({"isa": (isa.widest(Trial()) or vectors) if vectors == "native" else vectors, "threads": 1})
    isa.apply(trial)
    cpus = cores.choose(Trial({"threads": "all"}), 0)[1]
    cores.apply(trial)
    local_rank = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or os.environ.get("MPI_LOCALRANKID")
    if hasattr(os, "sched_setaffinity"):
        # Bound before it touches any memory, a rank gets all of it from its core's NUMA node.
        os.sched_setaffinity(
            0, [cpus[int(local_rank) % len(cpus)]] if binding == "pin" and local_rank else cpus
        )
    os.environ["OPENBLAS_VERBOSE"] = "2"
    os.execv(program, [program])


if __name__ == "__main__":
    main(*sys.argv[1:])
