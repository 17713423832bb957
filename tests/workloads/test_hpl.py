"""linpack's engine=hpl, with real MPI and the HPL inside hpcc."""

import math
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ..rig import harness, needs
from ..rig.hardware import program

# isort: split
import hpl
from orch_harness import isa
from orch_harness.trial import Fail, Trial

ROW = "WR11C2R4        1000   120     1     2               0.02              3.341e+01\n"
CHECK = "||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=        {} ...... {}\n"
SOLVE = {"engine": "hpl", "n": 1000}


def own_hpl(folder, text, then=""):
    """An xhpl whose first rank writes `text` as its result."""
    needs.program("mpirun")
    (folder / "result").write_text(text)
    script = f'{then}\n[ "$OMPI_COMM_WORLD_RANK" != 0 ] || cat {folder}/result > HPL.out'
    program(folder / "bin", "xhpl", script)
    return str(folder / "bin/xhpl")


def test_a_run_gives_hpls_own_figure_with_the_widest_kernel(orch):
    needs.program("hpcc")
    orch.inventory(f"hosts:\n  box: {{local: true, {orch.host_keys('box', OPENBLAS_CORETYPE='Prescott')}}}")
    orch("run", "--trials", 1, "--workloads", "linpack", "--set", "engine=hpl", "--set", "n=1500")
    (cell,), log = orch.cells(), orch("logs").stdout
    details = cell["details"]
    assert cell["value"] == pytest.approx(float(re.search(r"^WR\w+ +1500 .* (\S+)$", log, re.M)[1]))
    assert details["ranks"] == details["threads"] == orch.store().cells()[0].machine.probe.cpu.usable_cores
    assert details["residual"] < 16 and details["program"] == "hpcc"
    assert details["isa"] == isa.widest(Trial()) or not isa.widest(Trial())
    start, stop = cell["trials"][0]["span"]
    assert stop - start == pytest.approx(details["solve_seconds"], abs=1e-3)


def test_isa_reaches_the_ranks_and_hpccs_other_benchmarks_stay_small(tmp_path):
    needs.program("hpcc")
    if not isa.widest(Trial()):
        pytest.skip("this CPU has no AVX2")
    spy = f"/usr/bin/hpcc; cp hpccoutf.txt {tmp_path}"
    program(tmp_path / "bin", "hpcc", spy)
    params = {**SOLVE, "isa": "avx2", "threads": 1}
    details = harness.ok(harness.run(tmp_path, "linpack.py", params, hpl=str(tmp_path / "bin/hpcc")))
    assert (details["kernel"], details["isa"], details["ranks"]) == ("Haswell", "avx2", 1)
    summary = dict(re.findall(r"^(\w+)=(\S+)$", (tmp_path / "hpccoutf.txt").read_text(), re.M))
    assert summary["HPL_N"] == "1000" and int(summary["MPIRandomAccess_N"]) <= 32**2


def test_the_users_own_binary_gets_its_input_and_a_core_for_each_rank(tmp_path):
    tell = f"grep Cpus_allowed_list /proc/self/status >> {tmp_path}/cpus; cp HPL.dat {tmp_path}"
    own = own_hpl(tmp_path, ROW + CHECK.format(0.003, "PASSED"), tell)
    event = harness.run(tmp_path, "linpack.py", SOLVE, hpl=own)
    details = harness.ok(event)
    assert event["value"] == 33.41 and details["blas"] is None
    assert (tmp_path / "HPL.dat").read_text().splitlines()[5].split()[0] == "1000"
    cpus = [int(line.split()[1]) for line in (tmp_path / "cpus").read_text().splitlines()]
    assert len(set(cpus)) == len(cpus) == details["ranks"] and set(cpus) <= os.sched_getaffinity(0)
    if isa.widest(Trial()):  # its BLAS does not say whether it obeyed
        assert harness.run(tmp_path, "linpack.py", {**SOLVE, "isa": "avx2"}, hpl=own)["event"] == "skip"


def test_a_failed_residual_is_invalid_and_a_dead_rank_fails(tmp_path):
    wrong = harness.run(
        tmp_path, "linpack.py", SOLVE, hpl=own_hpl(tmp_path, ROW + CHECK.format(99, "FAILED"))
    )
    assert wrong["valid"] is False and "residual is 99" in wrong["reason"]
    dead = harness.run(tmp_path, "linpack.py", SOLVE, hpl=own_hpl(tmp_path, "", "kill -9 $$"))
    assert dead["event"] == "fail" and "signal 9" in dead["reason"]
    absent = harness.run(tmp_path, "linpack.py", SOLVE, hpl=str(tmp_path / "absent"))
    assert absent["event"] == "fail" and "`hpl:`" in absent["reason"]


@pytest.mark.parametrize("text", ["", ROW, CHECK.format(0.1, "PASSED") + ROW, ROW.replace("1000", "  64")])
def test_no_score_without_a_row_for_our_n_and_its_check(text):
    with pytest.raises(Fail):
        hpl.read_output(text + CHECK.format(0.1, "PASSED") * ("1000" not in text), 1000)


@pytest.mark.parametrize("residual", ["nan", "-nan", "17.0"])
def test_the_word_passed_is_not_enough(residual):
    assert hpl.read_output(ROW + CHECK.format(residual, "PASSED"), 1000)[2] is False


@pytest.mark.parametrize(
    ("name", "n", "gflops"),
    [("netlib-hpl_32ranks.out", 115584, 832.95), ("intel-mkl-hpl_cascadelake.out", 137472, 2510.37)],
)
def test_published_outputs(name, n, gflops):
    found, _, passed = hpl.read_output(needs.shared(f"captures/hpl/{name}").read_text(), n)
    assert (found, passed) == (gflops, True)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 20_000))
def test_the_grid_is_the_squarest(ranks):
    rows, columns = hpl.grid(ranks)
    assert rows * columns == ranks and rows <= columns
    assert not any(ranks % more == 0 for more in range(rows + 1, math.isqrt(ranks) + 1))


def test_n_fills_the_memory_of_the_smallest_node_times_the_nodes():
    trial = Trial({"seconds": 1e9}, nodes={"least_free_bytes": 10**9 + 2 * hpl.RANK_BYTES})
    hpl._choose_n(trial, None, each=2, nodes=4)
    assert trial.carry == {"n": 20_000, "limit": "memory"}  # 80 % of 4 GB
    with pytest.raises(Fail, match="out of memory"):
        hpl._choose_n(trial, 23_000, each=2, nodes=4)
