"""linpack's engine=hpl under Hydra, the launcher of MPICH and Intel MPI."""

import os

import pytest

from ..rig import harness, needs
from ..rig.hardware import program

# isort: split
import hpl
from orch_harness.trial import Fail

RESULT = "WR11C2R4 1000 120 1 2 0.02 3.341e+01\n||Ax-b||_oo/(eps)= 0.003 ...... PASSED\n"
# As Intel MPI 2021.19 prints it for each rank.
INTEL = """
===================================================================================
=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES
=   RANK {} PID 27090 RUNNING AT {}
=   KILLED BY SIGNAL: {}
===================================================================================
"""


def under_mpich(folder, script):
    program(folder / "bin", "mpirun", f'exec {needs.program("mpiexec.hydra")} "$@"')
    program(folder / "bin", "xhpl", script)
    env = {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    return harness.run(folder, "linpack.py", {"engine": "hpl", "n": 1000}, env=env)


def test_mpich_starts_a_rank_on_each_core(tmp_path):
    (tmp_path / "result").write_text(RESULT)
    tell = f"grep Cpus_allowed_list /proc/self/status >> {tmp_path}/cpus"
    event = under_mpich(tmp_path, f'{tell}\n[ "$PMI_RANK" != 0 ] || cat {tmp_path}/result > HPL.out')
    cpus = [int(line.split()[1]) for line in (tmp_path / "cpus").read_text().splitlines()]
    assert len(set(cpus)) == len(cpus) == harness.ok(event)["ranks"]


@pytest.mark.parametrize(
    ("number", "words"),
    [(9, "signal 9 (Killed), perhaps for lack of memory"), (11, "signal 11 (Segmentation fault)")],
)
def test_mpich_tells_of_a_killed_rank(tmp_path, number, words):
    event = under_mpich(tmp_path, f"kill -{number} $$")
    assert event["event"] == "fail" and f"an HPL rank on localhost was ended by {words}" in event["reason"]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("4 (Illegal instruction)", r"rank on n2 was ended by signal 4 \(Illegal instruction\)$"),
        ("9 (Killed)", r"rank was ended by signal 9 \(Killed\), perhaps for lack of memory, or because"),
    ],
)
def test_the_ranks_that_intel_mpi_killed_itself_are_not_blamed(second, words):
    with pytest.raises(Fail, match=words):
        hpl.read_output(INTEL.format(0, "n1", "9 (Killed)") + INTEL.format(1, "n2", second), 1000, 255)
