"""The four formats and the DataFrame."""

import csv
import io
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

import orchestrator
from orchestrator.agent.protocol.environment import Installed
from orchestrator.records import RentedBox, Status
from tests.rig import needs
from tests.rig.history import History, lab, machine
from tests.rig.made_cells import cell, keep

HOSTILE = 'gemm<fp32>, "big" | *a* [b](c) `d` &amp; \\ é'


def test_json_has_the_promised_fields(orch):
    history = History(orch.store())
    box = machine("box", "RTX 3090", usd_per_hour=0.36, rental=RentedBox("vast", machine_id=77))
    history.add(box, "bert", [10, 10, 10], params={"batch": 8}, seconds=8, details={"threads": 2})
    history.down("gone", "bert")
    history.save(1, label="new", quick=True)
    history.fail(box, "bert", None, status=Status.PENDING)
    history.save()
    good, gone, pending = orch.cells()
    expected = {
        **{
            "run": "0001",
            "host": "box",
            "label": "new",
            "device": "gpu0",
            "workload": "bert",
            "version": "1",
        },
        **{"runtime": "docker", "params": {"batch": 8}, "status": "ok", "reason": None, "quick": True},
        **{"metric": "throughput", "unit": "tokens/s", "higher_is_better": True, "machine_id": 77},
        **{"value": 10, "ci_low": 10, "ci_high": 10, "throttle": "none", "warnings": []},
        **{
            "details": {"threads": 2},
            "energy_j": pytest.approx(1600, 0.05),
            "cost_usd": pytest.approx(0.003),
        },
    }
    assert {name: good[name] for name in expected} == expected
    assert [(t["status"], t["value"], t["seconds"]) for t in good["trials"]] == [("ok", 10, 10)] * 3
    assert [gone[name] for name in ("status", "device", "value", "energy_j")] == ["unreachable", *[None] * 3]
    assert pending["status"] == "pending" and orch.cells("--run", "last") == [pending]


@pytest.mark.parametrize("form", ["json", "csv", "markdown", "prometheus"])
def test_no_format_holds_a_login_or_a_log(orch, form):
    url = "https://me:hunter2@index.example.org/simple"
    failed = cell(
        workload=f"curl {url}", status=Status.FAILED, reason=f"no {url}", environment=Installed(source=url)
    )
    failed.trials[0].log, failed.reproduce = "TOKEN=hunter2", f"orch run -- curl {url}"
    failed.machine.address = failed.machine.user = "hunter2"
    failed.machine.rental = RentedBox("vast")
    keep(orch, failed)
    with orch.store().transaction() as db:
        db.execute("UPDATE machines SET facts = json_set(facts, '$.rental.key', 'hunter2')")
    text = orch("export", "--format", form).stdout
    assert "index.example.org" in text and "hunter2" not in text


def test_csv_reads_back_unchanged_but_runs_nothing(orch):
    names = [HOSTILE, "=1+1", "@SUM(A1)", " -2", "a;=1+1", "\t+1"]
    keep(orch, *(cell(name, [-1.5]) for name in names))
    orch.env.update(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    rows = list(csv.DictReader(io.StringIO(orch("export", "--format", "csv", encoding="utf-8").stdout)))
    assert [row["host"] for row in rows] == [HOSTILE, "'=1+1", "'@SUM(A1)", "' -2", "a;'=1+1", "'\t'+1"]
    assert (rows[0]["value"], rows[0]["ci_low"], rows[0]["higher_is_better"]) == ("-1.5", "", "true")


def test_markdown_keeps_names_as_text(orch):
    keep(orch, cell(HOSTILE, [1234.56], label="two\nlines"))
    tokens = MarkdownIt("js-default", {"html": True}).parse(orch("export", "--format", "markdown").stdout)
    parts = [part for token in tokens if token.type == "inline" for part in token.children]
    assert {part.type for part in parts} == {"text"}
    assert {HOSTILE, "two lines", "1,235 tokens/s"} <= {part.content for part in parts}


def test_prometheus_has_one_series_for_each_latest_attempt(orch):
    lab(orch.store())
    keep(
        orch,
        cell("edited", [1], version="1"),
        cell("edited", [2], version="2"),
        cell("edited", status=Status.PENDING, version="2"),
        cell("broke", [3]),
        cell("broke", status=Status.FAILED),
        cell(HOSTILE, label="two\nlines"),
    )
    text = orch("export", "--format", "prometheus").stdout
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    assert len(dict(samples)) == len(samples)

    def values(gauge, host):
        return [float(value) for series, value in samples if series.startswith(f'{gauge}{{host="{host}"')]

    assert values("orch_result_value", "edited") == [2]
    assert (values("orch_result_value", "broke"), values("orch_result_ok", "broke")) == ([], [0])
    assert 1 in values("orch_result_throttled", "vega")
    command = [needs.program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_prometheus_writes_the_later_of_two_results_with_the_same_labels(orch):
    for value, label in ((1, None), (2, ""), (3, None)):
        keep(orch, cell("a", [value], label=label))
    lines = orch("export", "--format", "prometheus").stdout.splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("orch_result_value")] == ["3.0"]


def test_load_results(orch, monkeypatch):
    monkeypatch.delenv("ORCH_STORE", raising=False)
    monkeypatch.delenv("ORCH_INVENTORY", raising=False)
    monkeypatch.chdir(orch.dir)
    with pytest.raises(FileNotFoundError, match="no store"):
        orchestrator.load_results()
    orch.store().close()
    assert orchestrator.load_results().empty
    keep(orch, cell("a", [4], params={"batch": 8}), cell("b", status=Status.FAILED))
    frame = orchestrator.load_results(orch.dir / ".orch").set_index("host")
    assert (frame.value["a"], frame.param_batch["a"], frame.started["a"].year) == (4, 8, 2023)
    assert frame.value.isna()["b"] and frame.ci_low.dtype == float


def test_importing_the_package_does_not_load_pandas():
    subprocess.run(
        [sys.executable, "-c", "import orchestrator, sys; assert 'pandas' not in sys.modules"], check=True
    )
