"""`orch store hide`, `unhide` and `label`, and how `orch runs` shows them."""

import csv
import io
import json
import random
import shlex
from contextlib import closing

import pytest

from orchestrator import load_results
from orchestrator.store import commands
from orchestrator.store.ongoing import Ongoing
from tests.rig import made_cells
from tests.rig.cli import Orch
from tests.rig.nights import Nights, cell


@pytest.fixture
def botched(orch):
    """Eight good nights of two hosts, and a ninth on which `a` lost half of its speed."""
    with closing(orch.store()) as store:
        nights = Nights(store)
        for _ in range(8):
            nights.add(cell("a", [100, 100.1, 99.9]), cell("b", [99, 99.1, 98.9]))
        nights.add(cell("a", [50, 50.1, 49.9]), bill_usd=1.25)
    return orch


def failing_once(orch):
    """Run 1 fails, and run 2 repeats it."""
    orch.inventory(f"""
        hosts: {{here: {{local: true, {orch.host_keys("here")}}}}}
        workloads: {{job: {{command: "test -e {orch.dir}/mended"}}}}
    """)
    orch("run", "--workloads", "job", "--trials", "1", "--label", "typo", expect=1)
    (orch.dir / "mended").touch()


def test_a_hidden_run_counts_nowhere_and_comes_back_whole(botched):
    orch, before = botched, botched.json("export")
    assert orch.json("check", "--json", expect=1)["findings"]
    assert "$1.25" in orch("store", "hide", "last").stderr

    assert orch.json("check", "--json")["findings"] == []
    assert orch.json("rank", "--json")["rows"][0]["host"] == "a"
    rows = orch.json("compare", "--baseline", "b", "--json")["rows"]
    assert [round(row["value"]) for row in rows if row["host"] == "a"] == [100]
    flat = csv.DictReader(io.StringIO(orch("export", "--format", "csv").stdout))
    assert max(row["run"] for row in flat) == load_results(orch.dir / ".orch")["run"].max() == "0008"
    assert orch("runs", "last").stdout.startswith("Run 0008")
    assert {(each["run"], each["hidden"]) for each in orch.cells()[-2:]} == {("0008", False), ("0009", True)}
    assert ["hidden" in line for line in orch("runs").stdout.splitlines()[-2:]] == [False, True]
    shown = orch("logs", "9")
    assert "50" in shown.stdout and "Run 0009 is hidden" in shown.stderr

    orch("report", "--out", "all.html")
    assert "Run 0009 (hidden)" in (orch.dir / "all.html").read_text()  # its bill
    orch("report", "--run", "9", "--out", "one.html", "--anonymize")
    assert "the hidden run 0009" in (orch.dir / "one.html").read_text()

    assert "0009" in orch("store", "unhide", "last").stdout
    assert orch.json("export") == before


def test_a_hidden_run_is_last_only_until_it_ends(orch):
    done, going = made_cells.cell(), made_cells.cell()
    going.run.finished = None
    made_cells.keep(orch, done, going)
    assert "goes on" in orch("store", "hide", "2").stderr
    with closing(orch.store()) as store:
        assert store.run_named("last").id == 2 and len(store.cells(2)) == 1
        Ongoing(store, store.run_named("2")).finish(None)
        assert store.run_named("last").id == 1
    orch("store", "hide", "last")
    assert "Every run" in orch("logs", expect=2).stderr


def test_a_new_label_says_what_it_leaves_behind(orch):
    with closing(orch.store()) as store:
        (nights := Nights(store)).add(cell("a", 1), label="typo")
        nights.add(cell("b", 1), source="theirs.json")
    orch("check", "--accept", "a@typo")
    said = orch("store", "label", "last", "right").stderr
    assert "accepted of a@typo stays" in said and "not the later import 0002" in said
    assert not orch("store", "label", "1", "typo").stderr
    assert "Former labels: 'right'." in orch("runs", "1").stdout


def test_a_mistake_changes_nothing(orch):
    assert "no store" in orch("store", "hide", "1", expect=2).stderr
    assert not (orch.dir / ".orch").exists()
    made_cells.keep(orch, made_cells.cell())
    assert "no run '7'" in orch("store", "label", "7", "x", expect=2).stderr
    assert "not hidden" in orch("store", "unhide", "1").stdout


def test_a_retry_takes_the_new_label_and_all_of_it_survives_an_import(orch, tmp_path):
    failing_once(orch)
    assert "in place of 'typo'" in orch("store", "label", "1", " [b]90%\nfans ").stdout
    orch("run", "--retry", "1")
    first, second = orch.cells()
    assert first["label"] == second["label"] == "[b]90% fans" and first["reproduce"] == second["reproduce"]
    assert "retry of 0001" in orch("runs").stdout
    assert "Retried in run 0002.\nFormer labels: 'typo'." in orch("runs", "1").stdout
    assert "run 0002, which this does not hide" in orch("store", "hide", "1").stderr
    orch("store", "backup", "copy")
    orch("--store", "copy", "store", "hide", "2")
    shown = orch("--store", "copy", "runs", "1")
    assert "run 0002 (hidden)" in shown.stdout and "orch --store copy logs" in shown.stdout + shown.stderr
    assert "is hidden" in orch("run", "--retry", "1", expect=2).stderr

    other = Orch(tmp_path / "other")
    made_cells.keep(other, made_cells.cell())  # so that the numbers differ there
    for run, wanted in (("2", [(None, False)]), ("1", [(None, True), ("0003", False)])):
        (other.dir / "part.json").write_text(orch("export", "--run", run).stdout)
        other("import", "part.json")
        found = {(each["retry_of"], each["hidden"]) for each in other.cells() if each["source"]}
        assert found == set(wanted)

    (orch.dir / "old.json").write_text(orch("export").stdout)
    orch("store", "unhide", "1")
    orch("store", "label", "1", "")
    orch("import", "old.json")
    first, _ = orch.cells()
    assert (first["label"], first["hidden"]) == (None, False) and "--label" not in first["reproduce"]


def test_a_run_that_is_hidden_in_part_is_not_imported(botched, tmp_path):
    document = botched.json("export", "--run", "1")
    document["cells"][1]["hidden"] = True
    other = Orch(tmp_path / "other")
    (other.dir / "x.json").write_text(json.dumps(document))
    assert "only some cells" in other("import", "x.json", expect=2).stderr


def test_a_host_that_is_probed_after_the_label_changed_has_the_new_one(orch):
    made = made_cells.cell(
        values=(), label="old", reproduce="orch run --hosts box --label old --workloads bert"
    )
    with closing(orch.store()) as store:
        (ongoing := Ongoing(store, made.run)).create('{"request": {}}', [made])
        orch("store", "label", "1", "new")
        ongoing.replace_cells(made.machine, [made])
        assert store.cells()[0].reproduce == "orch run --hosts box --label new --workloads bert"


def test_only_our_own_words_of_a_command_change():
    rng, words = random.Random(1), ["a", "--label", "--hosts", "it's", "90% fans", "é", "$(x)"]
    for _ in range(300):
        old, new = rng.sample([None, *words], 2)
        tail = ["--", *rng.choices(words, k=4)]

        def command(host, label, tail=tail):
            return shlex.join(["orch", "run", "--hosts", host, *["--label", label] * bool(label), *tail])

        assert commands.with_label(command("a", old), old, new) == command("a", new)
        assert commands.with_host(command("a", old), {"a": "é"}) == command("é", old)
    assert commands.with_label("it's no command", None, "x") == "it's no command"
