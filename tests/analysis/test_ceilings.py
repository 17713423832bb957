"""Shares of `gemm` and `stream`, and the precision that `auto` chose."""

import json

import pytest

from orchestrator import report
from orchestrator.analysis.ceilings import Ceilings
from orchestrator.analysis.explain import explain
from orchestrator.cli import summary
from orchestrator.cli.context import Workspace
from orchestrator.exchange import export
from orchestrator.records import Status
from orchestrator.redact import Secrets
from tests.rig.browser import embedded
from tests.rig.made_cells import cell, keep

CARDS = [{"index": i, "uuid": f"GPU-{i}", "name": "H200"} for i in (0, 1)]
PROBE = {"machine_id": "m", "cpu": {"model": "Xeon", "usable_threads": 8}, "gpus": CARDS}


def made(workload, value, params=None, details=None, **fields):
    params, details = {"threads": "auto", **(params or {})}, {"threads": 8, **(details or {})}
    fields = {"probe": PROBE, "values": [value] * 3, **fields}
    return cell(workload=workload, params=params, details=details, **fields)


def gemm(value=1000, details=None, params=None, **fields):
    params = {"precision": "fp32", "n": "auto", **(params or {})}
    return made("gemm", value, params, details, unit="GFLOPS", **fields)


def stream(value=100, **fields):
    return made("stream", value, unit="GB/s", **fields)


def step(gflops=600, gigabytes=10, details=None, params=None, workload="bert", value=5, **fields):
    """A step of half a second, at these rates."""
    work = {"operations_per_step": gflops * 5e8, "bytes_per_step": gigabytes * 5e8, "step_seconds": 0.5}
    return made(workload, value, params or {"precision": "fp32"}, work | (details or {}), **fields)


def shares(of, *ceilings):
    usage = Ceilings(ceilings).usage(of)
    return usage and tuple(each and pytest.approx(each.share) for each in usage)


@pytest.mark.parametrize(
    ("gflops", "gigabytes", "binds", "brief"),
    [
        (600, 10, "arithmetic", "60 % of gemm, 10 % of stream"),
        (20, 90, "memory", "2.0 % of gemm, 90 % of stream"),
        (0.1, 30, "neither", "under 0.1 % of gemm, 30 % of stream"),
        (20, 119, "memory", "2.0 % of gemm, 119 % of stream (reads and caches can beat the triad)"),
        (700, 400, "arithmetic", "70 % of gemm, 400 % of stream (its data stays in cache)"),
        (1100, 10, "arithmetic", "110 % of gemm (gemm fell short of the device's best), 10 % of stream"),
    ],
)
def test_the_nearer_ceiling_binds(gflops, gigabytes, binds, brief):
    usage = Ceilings([gemm(), stream()]).usage(step(gflops, gigabytes))
    assert (usage.binds, usage.brief.replace("\xa0", " ")) == (binds, brief)


def test_memory_does_not_bind_a_step_that_fits_in_the_cache():
    ceilings = Ceilings([gemm(), stream(details={"cache_bytes": 32e6})])
    for size, binds in ((9e6, "neither"), (90e6, "memory")):
        work = {"operations_per_step": size, "bytes_per_step": size, "step_seconds": size / 90e9}
        usage = ceilings.usage(step(details=work))
        assert (usage.binds, "stays in cache" in usage.verdict) == (binds, binds == "neither")


def test_a_slower_gemm_is_not_blamed_on_memory(orch):
    keep(orch, gemm(1000, host="a"), stream(100, host="a"), gemm(2000, host="b"), stream(200, host="b"))
    told = orch("explain", "a", "b").stdout
    assert "1,000 against 2,000 GFLOPS" in told and "memory bandwidth" not in told


def test_a_card_needs_a_larger_product_than_a_cpu():
    small = {"n": 1024}
    assert shares(step(), gemm(params=small)) == (0.6, None)
    assert shares(step(device="gpu0"), gemm(params=small, device="gpu0")) is None


def test_with_one_ceiling_the_other_may_bind():
    usage = Ceilings([gemm()]).usage(step(100))
    assert usage.binds is None and usage.verdict.startswith("Run `stream`")


UNFIT = {
    "host": gemm(host="other"),
    "label": gemm(label="new fans"),
    "device": gemm(device="gpu0"),
    "precision": gemm(params={"precision": "fp64"}),
    "threads": gemm(params={"threads": 2}, details={"threads": 2}),
    "isa": gemm(params={"isa": "avx2"}),
    "size": gemm(params={"n": 64}),
    "processor": gemm(probe={**PROBE, "cpu": {"model": "EPYC", "usable_threads": 8}}),
    "machine of that name": gemm(probe={**PROBE, "machine_id": "n"}),
    "status": gemm(status=Status.INVALID),
}


@pytest.mark.parametrize("what", UNFIT)
def test_a_ceiling_measured_otherwise_is_not_used(what):
    assert shares(step(), UNFIT[what]) is None


def test_the_latest_good_full_run_is_the_ceiling():
    runs = gemm(3000), gemm(1200), gemm(900, quick=True), gemm(1, status=Status.FAILED)
    assert shares(step(), *runs) == (0.5, None)
    assert Ceilings(runs[2:]).usage(step()).brief == "67\xa0% of quick gemm"


def test_the_precision_is_the_one_that_ran():
    ceilings = [gemm(v, params={"precision": p}) for p, v in (("fp64", 750), ("fp32", 1500), ("bf16", 6000))]
    assert shares(step(params={"precision": "auto"}, details={"precision": "bf16"}), *ceilings) == (0.1, None)
    linpack = step(workload="linpack", params={"n": "auto"}, details={"operations_per_step": 3e16})
    linpack.trials[0].details["step_seconds"] = 5e4
    assert shares(linpack, *ceilings) == (0.8, None)


def test_processes_add_up_on_a_device_that_they_share():
    assert shares(step(100, details={"processes": 4, "threads": 2}), gemm(), stream()) == (0.4, 0.4)
    one = {"precision": "fp32", "threads": 1}
    two_threads = gemm(250, params={"threads": 2}, details={"threads": 2})
    assert (
        shares(step(100, params=one, details={"processes": 2, "threads": 1}), two_threads, gemm())[0] == 0.8
    )
    card = gemm(device="gpu0")
    assert shares(step(100, device="gpu0", details={"processes": 4}), card) == (0.4, None)
    spread = step(100, device="gpu0+1", params={"precision": "fp32", "nodes": 2}, details={"processes": 4})
    assert shares(spread, card) == (0.1, None)


def test_a_card_is_followed_by_its_identity():
    assert shares(step(device="gpu1"), gemm(device="gpu0")) is None
    renumbered = step(device="gpu0", probe={**PROBE, "gpus": [{**CARDS[1], "index": 0}]})
    assert shares(renumbered, gemm(2000, device="gpu1"), gemm(device="gpu0")) == (0.3, None)
    mixed = {**PROBE, "gpus": [CARDS[0], {**CARDS[1], "name": "T4"}]}
    assert shares(step(device="gpu0+1", probe=mixed), gemm(device="gpu0")) is None


@pytest.mark.parametrize("odd", ["many", None, [1], -1, 0, 1e299])
def test_odd_details_give_no_share(odd):
    assert shares(step(details={"step_seconds": odd}), gemm()) is None
    assert shares(step(details={"operations_per_step": odd}), gemm()) is None


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        ((900, 5), "measured:  Its arithmetic in gemm is 1,000 against 2,000"),
        ((5, 90), "measured:  Its memory bandwidth in stream is 100.0"),
        ((5, 5), "suspected: Its memory bandwidth in stream is 100.0"),
    ],
)
def test_explain_blames_only_the_ceiling_that_binds(orch, rates, cause):
    for host, times in (("a", 1), ("b", 2)):
        work = step(*(rate * times for rate in rates), value=times, host=host)
        keep(orch, gemm(1000 * times, host=host), stream(100 * times, host=host), work)
    _, lines = explain(orch.store(), "a", "b")[0][-1]
    (blamed,) = [line for line in lines if ": " in line and " Its " in line]
    assert cause in blamed


def test_every_command_shows_the_same_shares_and_precisions(orch, tmp_path, capsys):
    def gpt(host, precision, value):
        details = {"precision": precision, "compile_seconds": 41.0}
        return step(workload="gpt", host=host, value=value, params={"precision": "auto"}, details=details)

    ceilings = gemm(host="a", params={"precision": "bf16"}), stream(host="a")
    keep(orch, *ceilings, gpt("a", "bf16", 10), gpt("b", "fp32", 5))
    store, unlike = orch.store(), "They ran in different precisions (bf16 on a:cpu; fp32 on b:cpu)."

    (exported,) = json.loads(export.as_text(store, "json", "3", Secrets()))["cells"]
    assert exported["ceilings"] == {
        "arithmetic": {
            "share": 0.6,
            "reached": 600,
            "ceiling": 1000,
            "unit": "GFLOPS",
            "run": "0001",
            "quick": False,
        },
        "memory": {
            "share": 0.1,
            "reached": 10,
            "ceiling": 100,
            "unit": "GB/s",
            "run": "0002",
            "quick": False,
        },
        "binds": "arithmetic",
    }
    assert "| in fp32 |" in export.as_text(store, "markdown", None, Secrets())
    rows = export.as_text(store, "csv", None, Secrets()).splitlines()
    assert [row.rpartition(",")[2] for row in rows] == ["chosen_precision", "", "", "bf16", "fp32"]

    told = orch("explain", "a", "b").stdout
    assert unlike in told and "a:cpu reached 60\xa0% of gemm, 10\xa0% of stream. Arithmetic binds." in told
    assert "measured:  It ran in fp32, and the other in bf16." in told and "cause is unknown" not in told
    compared = orch("compare", "--baseline", "a").stdout
    assert unlike in compared and "tokens/s in fp32" in compared and "slower [other-precision]" in compared

    summary.show(
        Workspace(store.folder / "none.yaml", store.folder, None),
        store.find_run("3"),
        store.cells(workloads=["gpt"]),
    )
    printed = capsys.readouterr()
    assert "in bf16, compiled in 41 s, 60\xa0% of gemm, 10\xa0% of stream" in printed.out
    assert unlike in printed.err

    report.write(store, tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert html.count("They ran in different precisions (bf16 on a; fp32 on b).") == 2
    assert '<li class="remark note">gpt: They ran in different precisions' in html  # beside the answer
    facts = dict(
        fact for entry in embedded(html)["entries"] if entry["value"] == 10 for fact in entry["facts"]
    )
    assert facts["Arithmetic ceiling"] == "60\xa0% of gemm (600 of 1,000 GFLOPS, run 0001)"
    assert (facts["Precision"], facts["Compile time"]) == ("bf16, chosen by auto", "41 s")


def test_compare_says_that_versions_of_torch_differ_but_not_that_builds_do(orch):
    builds = {"a": "2.13.0+cu126", "b": "2.13.0+rocm7.2", "vega": "2.9.1+rocm6.3"}
    keep(orch, *[step(host=host, details={"libraries": {"torch": build}}) for host, build in builds.items()])
    rows = orch("compare", "--baseline", "a").stdout.splitlines()
    assert [row.split()[0] for row in rows if "other-torch" in row] == ["vega:cpu"]
    assert any("different versions of torch (2.13.0 on " in row and "2.9.1 on vega" in row for row in rows)


def test_the_batch_that_max_chose_is_shown(orch):
    found = (("a", "max", 48), ("b", "max", 12), ("c", 7, 7))
    keep(
        orch, *(step(host=h, params={"batch": asked}, details={"batch": batch}) for h, asked, batch in found)
    )
    compared = orch("compare", "--baseline", "a").stdout
    assert "at batch 48" in compared and "at batch 12" in compared and "at batch 7" not in compared
    assert "at batch 48" in orch("runs", "1").stdout
