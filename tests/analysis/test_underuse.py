"""The warning `underused`, on samples taken twice a second."""

import json

import pytest

import orchestrator
from orchestrator.agent.protocol.journal import Reading
from orchestrator.agent.protocol.samples import Samples
from orchestrator.analysis import thinning, underuse
from orchestrator.cli import summary
from orchestrator.cli.context import Workspace
from orchestrator.records import Status
from tests.rig.made_cells import cell, keep

TRAINED = {"device": "gpu", "accumulation": 1}
COUNTED = {"device": "gpu", "operations_per_step": 1e9}
H200 = {"name": "NVIDIA H200", "compute_capability": "9.0"}


def sample(made, seconds=5, whole=False, **series_by_device):
    """A single number stands for a steady series. `whole` makes the span the whole process."""
    times = [i / 2 for i in range(int(2 * seconds) + 1)]
    for trial in made.trials:
        trial.span, trial.seconds = [0, seconds], seconds + (0 if whole else 3)
        devices = {
            device: {name: v if isinstance(v, list) else [v] * len(times) for name, v in series.items()}
            for device, series in series_by_device.items()
        }
        trial.samples = Samples(times, devices)
    return made


def on_card(load, seconds=5, whole=False, card=None, workload="gru-tagger", **fields):
    fields = {"params": {"batch": 32}, "details": TRAINED, "device": "gpu0", **fields}
    made = cell(probe={"gpus": [card or {}, {"index": 1}]}, workload=workload, **fields)
    loads = load if isinstance(load, dict) else {"gpu0": load}
    return sample(made, seconds, whole, **{name: {"load_pct": each} for name, each in loads.items()})


def on_cores(used, threads=64, usable=64, details=None, params=None, **series):
    details = {"threads": threads, "cpu_cores_used": used, "accumulation": 1, **(details or {})}
    probe = {"cpu": {"usable_cores": usable, "usable_threads": usable}}
    params = {"threads": "auto", "replicas": 1, **(params or {})}
    return sample(cell(probe=probe, details=details, params=params), cpu=series)


def command(load, **more):
    return on_card(load, whole=True, workload="mine", details={}, params={}, **more)


def bert(card, precision="fp32", workload="bert", **more):
    return on_card(99, card=card, workload=workload, params={"precision": precision}, **more)


def waiting_script():
    made = on_card(15, workload="mine", params={}, details={"device": "gpu", "optimizers": ["SGD"]})
    made.trials[-1].metrics["data_wait"] = Reading(80, "%", None)
    return made


LIVE = {"params": {"data": "live"}, "details": {**TRAINED, "phases": {"data": 3, "forward": 1}}}
WARNED = {
    "15 % of the time, so the score says little about the card. Use --set gru-tagger.batch=max.": on_card(15),
    "--set lstm.batch=max": on_card(15, workload="lstm", quick=True),  # which has no quick size
    "Use --set batch=max": on_card(15, workload="python -m orch_harness mine.py"),
    "Run it without --quick": on_card(15, workload="gemm", quick=True, params={}, details=COUNTED),
    "can grow no further": on_card(15, params={"batch": "max", "replicas": 1, "nodes": 2}),
    "Raise `batch`": on_card(15, workload="llm", details={}),  # a user's own
    "--set gru-tagger.replicas=4": on_card(15, params={"batch": "max", "replicas": 1}),
    "Raise `tokens`": on_card(15, params={"batch": "auto", "effective_tokens": 8192}),
    "--set llm.batch=16": on_card(15, workload="llm", params={"batch": 1}, details={"timed_steps": 99}),
    "--set gemm.n=auto": on_card(15, workload="gemm", params={"n": 64}, details={"device": "gpu"}),
    "--set gru-tagger.data=pooled": on_card(15, **LIVE),
    "give the loader more workers.": waiting_script(),
    "Give it a larger batch or problem": command(15),
    "--device cpu": command(0),
    "cpu, and without `device: gpu`": on_card(0, workload="solver", details={}),
    "gpu1 was busy at most 0 % of the time. Spread": on_card({"gpu0": 90, "gpu1": 0}, device="gpu0+1"),
    "stay idle, so a weaker card can come out ahead. Use --set bert.precision=bf16, or": bert(H200),
    "precision=fp16": bert({"name": "Tesla T4", "compute_capability": "7.5"}),
    "Use --set gpt.precision=bf16.": bert({"gfx_target": "gfx942"}, workload="gpt"),
    "It kept only 4.0 of 64 cores busy. Run more copies at once, with --set bert.replicas=16.": on_cores(4),
    "of 32 cores busy. Run more copies at once, with --set bert.replicas=8 --set bert.threads=auto": on_cores(
        4, threads=32, params={"threads": 32}
    ),
}
SILENT = {
    "half loaded": on_card(50),
    "a span shorter than the sensor's lag": on_card(0, seconds=1),
    "a load that lags": on_card([0, 0, 60, 60, 60], seconds=2),
    "no load sensor": on_card(None),
    "one of two cards without a sensor": on_card({"gpu0": 10}, device="gpu0+1"),
    "a MIG instance": on_card(15, card={"parent_uuid": "GPU-a"}),
    "a command that starts slowly": command([0] * 9 + [100, 100]),
    "a link's benchmark": on_card(5, workload="allreduce"),
    "copies to a card": on_card(5, workload="transfer", details={"copy_bytes": 2**28}),
    "those of verify": on_card(5, workload="built-in transfer", details={"copy_bytes": 2**28}),
    "a failure": on_card(0, status=Status.FAILED),
    "tensor cores in use": bert(H200, "tf32"),
    "auto": bert(H200, "auto", details={**TRAINED, "precision": "bf16"}),
    "the fp32 ceiling": bert(H200, workload="gemm"),
    "fp32 decoding, which waits for memory": bert(H200, workload="llm"),
    "a user's own gpt": bert(H200, workload="gpt", details={}),
    "Pascal": bert({"name": "GeForce GTX 1070", "compute_capability": "6.1"}),
    "Turing without tensor cores": bert({"name": "NVIDIA T1000", "compute_capability": "7.5"}),
    "Vega": bert({"gfx_target": "gfx900"}),
    "a command on one of many cores": sample(cell(probe={"cpu": {"usable_cores": 64}}), cpu={"load_pct": 1}),
    "threads=1": on_cores(1, threads=1, params={"threads": 1}),
    "few cores": on_cores(1, threads=4, usable=4),
    "SMT": on_cores(24, threads=128),
    "replicas that fill it": on_cores(60, threads=4, details={"processes": 16}),
    "a quota": on_cores(4, quota_denied_pct=40),
    "other processes, or a loader's workers": on_cores(4, load_pct=90),
    "a hypervisor": on_cores(4, steal_pct=30),
    "details that are no numbers": on_cores("few", details={"processes": [], "phases": 1}),
}


@pytest.mark.parametrize("said", WARNED)
def test_an_idle_device_is_warned_of_with_the_setting_that_loads_it(said):
    (warning,) = underuse.warnings(WARNED[said])
    assert warning.kind == "underused" and said in warning.message


@pytest.mark.parametrize("case", SILENT)
def test_in_doubt_there_is_no_warning(case):
    assert underuse.warnings(SILENT[case]) == []


def test_one_busy_trial_clears_a_cell():
    made = on_card(15)
    made.trials[1] = on_card(90).trials[1]
    assert underuse.warnings(made) == []


def test_retention_does_not_average_a_busy_moment_into_a_warning():
    made = command([0] * 301 + [100] + [0] * 299, seconds=300)
    made.trials = thinning.thinned(made) or made.trials
    assert underuse.warnings(made) == []


def test_the_summary_gives_each_workloads_remedy(orch, capsys):
    keep(orch, on_card(15), bert(H200))
    store = orch.store()
    summary.show(
        Workspace(store.folder / "none.yaml", store.folder, None), store.find_run("last"), store.cells()
    )
    told = capsys.readouterr().err
    assert "box  underused  gru-tagger: gpu0 was busy" in told and "box  underused  bert: In strict" in told


def test_it_shows_as_other_warnings_do_and_is_no_finding(orch):
    keep(orch, on_card(15, host="idle"), on_card(99, host="busy"))
    cells = json.loads(orch("export", "--format", "json").stdout)["cells"]
    assert [[warning["kind"] for warning in each["warnings"]] for each in cells] == [["underused"], []]
    assert orchestrator.load_results(orch.store().folder).warnings[0] == cells[0]["warnings"]
    assert "idle:gpu0 is underused: gpu0 was busy" in orch("explain", "busy", "idle").stdout
    assert "underused" not in orch("check").stdout
