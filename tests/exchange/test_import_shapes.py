"""Tables in the shapes that people publish. All figures are made up."""

import contextlib
import io
import random
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.attempts import latest
from orchestrator.errors import BadInput
from orchestrator.exchange import grid, namesakes, table
from orchestrator.exchange.scores import Options
from orchestrator.records import format_params
from tests.rig import needs


def found(cells):
    """Each figure with its unit, or its reason, by machine and test."""
    named = {
        (c.host, f"{c.workload} {format_params(c.params)}".strip()): (*c.values, c.unit)
        if c.values
        else c.reason
        for c in cells
    }
    assert len(named) == len(cells)
    return named


def markdown(text):
    first, *others = (f"| {line} |" for line in text.split("\n"))
    return "\n".join([first, "|---|---|", *others, ""])


def test_the_cases(load):
    def case(name):
        return load(needs.shared(f"cases/{name}").read_bytes(), name).added

    described = case("table-spec-columns.md")
    assert found(described) == {
        ("box-a", "Result"): (120.5, "GFLOPS"),
        ("box-b", "Result"): (1410.2, "GFLOPS"),
    }
    assert described[0].machine.notes == "Clockspeed: 1800 MHz; cuDNN: 8.9.2; Wattage: 41.5W"
    assert list(found(case("table-oom.md")).values()) == [
        (61.5, "tokens/s"),
        "OOM",
        (98.2, "tokens/s"),
        (17.4, "tokens/s"),
    ]
    assert list(found(case("table-plus-minus.md")).values()) == [(3.12, "s"), (1.48, "s")]
    assert list(found(case("table-mixed-units.csv")).values()) == [(3400, "MB/s"), (900, "MB/s")]
    assert found(case("table-long.csv")) == {
        ("node1", "fio"): (3400, "MB/s"),
        ("node1", "linpack"): (500, "GFLOPS"),
        ("node2", "fio"): (3300, "MB/s"),
    }
    counted = case("table-error-count.csv")
    assert (len({c.workload for c in counted}), counted[-1].machine.notes) == (3, "ECC errors: 2")
    assert list(found(case("hpl-per-gpu.out")).values()) == [(57600, "GFLOPS")]


@pytest.mark.parametrize("options", [{}, {"unit": "s"}])
@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [
        ("Draw", "41.5W", "18.1"),
        ("Clockspeed", "1800", "3200"),
        ("cuDNN", "5.1", "8.9.2"),
        ("PyTorch", "2.1.0", "2.2"),
        ("Build", "1.2.3", "1.10.0"),
        ("num_gpu", "1.0", "8.0"),
        ("Th", "4", "8"),
        ("ECC errors", "0", "2"),
        ("Rpeak (TFlop/s)", "12.5", "14"),
        ("Efficiency [GFlops/Watts]", "52.1", "60.3"),
        ("StdDev (s)", "0.1", "0.2"),
        ("Relative", "1.00", "1.40 \u00b1 0.02"),
        ("Status", "failed", "failed"),
    ],
)
def test_what_describes_the_machine_or_the_run_is_a_note(load, heading, first, second, options):
    added = load(f"Host,{heading},Sort (s)\na,{first},5\nb,{second},7", **options).added
    assert found(added) == {("a", "Sort (s)"): (5, "s"), ("b", "Sort (s)"): (7, "s")}
    assert added[1].machine.notes == f"{heading}: {second}"


@pytest.mark.parametrize(
    ("text", "options", "workloads"),
    [
        ("Host,Rpeak (GFLOPS)\na,5", {}, ["Rpeak (GFLOPS)"]),
        ("Host,Wattage\na,5", {"unit": "W", "higher_is_better": False}, ["Wattage"]),
        (
            "Host,A (s),ECC errors\na,5,2",
            {"unit": "errors", "higher_is_better": False},
            ["A (s)", "ECC errors"],
        ),
        (
            "Host,PyTorch,JAX,Wall clock,Run\na,5.1,6,7,80",
            {"unit": "s"},
            ["PyTorch", "JAX", "Wall clock", "Run"],
        ),
        ("Host,Bandwidth (GB/s),GFLOPS\na,5,6", {}, ["Bandwidth (GB/s)", "GFLOPS"]),
        ("Host,BW [GB/s],TG [t/s]\na,5,6", {}, ["TG [t/s]"]),
        ("Host,Min (ms),Avg (ms)\na,5,6", {}, ["Min (ms)", "Avg (ms)"]),
        ("Host,Mean [ms],Min [ms],Max [ms]\na,5.5 \u00b1 0.2,5,6", {}, ["Mean [ms]"]),
        ("command,mean,stddev,median,user,system,min,max\na,5,1,5,3,2,4,6", {"unit": "s"}, ["mean"]),
        ("Host,A (s),Fans\na,5,3", {}, ["A (s)"]),
        (
            "Host,Idle,Load power,Freq\na,5,9,3",
            {"unit": "W", "higher_is_better": False},
            ["Idle", "Load power"],
        ),
        ("Host,Accuracy,F1\na,75,80", {"unit": "%", "higher_is_better": True}, ["Accuracy", "F1"]),
        ("Host,Load,Time,Unit\na,5,6,s", {"unit": "s"}, ["Load", "Time"]),
        ("Unnamed: 0,Host,A,OS\n0,a,5,NaN", {"unit": "s"}, ["A"]),
        ("Host,small,large\na,5,OOM", {"unit": "s"}, ["small", "large"]),
    ],
)
def test_which_columns_are_scores(load, text, options, workloads):
    assert [cell.workload for cell in load(text, **options).added] == workloads


@pytest.mark.parametrize(
    "why",
    ["OOM", "DNF", "out of memory", "did not fit", "Failed (driver)", "timeout", "OOM at batch 32", "?"],
)
def test_a_cell_may_say_why_it_has_no_figure(load, why):
    added = load(f"GPU,A (s),B (s)\na,{why},{why}\nb,2,{why}").added
    assert list(found(added).values()) == [why, why, (2, "s"), why]


def test_a_reason_replaces_a_figure_once_and_a_rate_of_zero_is_no_result(load, store):
    load("GPU,A (it/s)\na,5\nb,6")
    again = "GPU,A (it/s)\na,OOM\nb,0.0\nc,7"
    assert any("'OOM' replaces 5 it/s" in remark for remark in load(again).remarks)
    assert list(found(latest(store.cells())).values()) == ["OOM", "the table gives 0", (7, "it/s")]
    assert load(again).added == []


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "test,value,unit,cores,host\nsort,5,s,8,a\nread,1.5,GB/s,8,a\nread,900,MB/s,4,b\nsort,failed,,4,b",
            {},
            {"a sort": (5, "s"), "a read": (1500, "MB/s"), "b read": (900, "MB/s"), "b sort": "failed"},
        ),
        ("host,workload,value,unit\na,fio,5,MB/s", {}, {"a fio": (5, "MB/s")}),
        ("host,workload,value,unit\na,fio,5,s", {"unit": "s", "workload": "fio"}, {"a fio": (5, "s")}),
        ("Score,Unit\n5,box-a\n6,box-b", {"unit": "s"}, {"box-a Score": (5, "s"), "box-b Score": (6, "s")}),
        ("Unit,Score\ng,5\nh,6", {"unit": "s"}, {"g Score": (5, "s"), "h Score": (6, "s")}),
        ("Host,Unit,Score\na,Physics,5 s\nb,Law,6 s", {}, {"a Score": (5, "s"), "b Score": (6, "s")}),
        ("Host,Score,Unit\na,5,points", {"higher_is_better": True}, {"a Score": (5, "points")}),
        ("Host,Test,A (s)\na,passed,5\nb,failed,6", {}, {"a A (s)": (5, "s"), "b A (s)": (6, "s")}),
        ("Framework,GPU,A (s)\ntorch,a,5\njax,a,6", {}, {"torch A (s)": (5, "s"), "jax A (s)": (6, "s")}),
        (
            "Host,A (s)\na,NaN\nb,<NA>\nc,5",
            {},
            {"a A (s)": "not run", "b A (s)": "not run", "c A (s)": (5, "s")},
        ),
        (markdown("Host | A (s)\na | nan\nb | 5"), {}, {"a A (s)": "not run", "b A (s)": (5, "s")}),
        ("Host,Make\na,1h 25m\nb,21m", {}, {"a Make": (5100, "s"), "b Make": (1260, "s")}),
        ("Host,SD\na,1.25 s/it\nb,36 it/s", {}, {"a SD": (0.8, "it/s"), "b SD": (36, "it/s")}),
        ("Host,A (s)\na,5\nGeometric Mean,5\nAverage (all),5\n\u5e73\u5747,5", {}, {"a A (s)": (5, "s")}),
        (
            "Host;A (Sek.);B (Punkte);C, \u041c\u0411/\u0441\na;5;6;7",
            {"unit": "Punkte", "higher_is_better": True},
            {"a A (Sek.)": (5, "s"), "a B (Punkte)": (6, "Punkte"), "a C, \u041c\u0411/\u0441": (7, "MB/s")},
        ),
        (
            "GPU,Precision,A (s)\na,fp16,1\n,fp32,2",
            {},
            {"a A (s) precision=fp16": (1, "s"), "a A (s) precision=fp32": (2, "s")},
        ),
        ("Host,Backend,A (s)\na,cuda,5", {"by": ("Backend",)}, {"a A (s) backend=cuda": (5, "s")}),
        ("Host,Kerne,IOPS (K)\na,8,415", {"unit": "kIOPS"}, {"a IOPS (K)": (415, "kIOPS")}),
        ("Machine;Tri (s)\na;5\nMoyenne;5", {}, {"a Tri (s)": (5, "s")}),
        ("Host,Workload,Time (s)\na,fio,5\nb,fio,6", {}, {"a Time (s)": (5, "s"), "b Time (s)": (6, "s")}),
        ("GPU,Benchmark,Time (s)\na,bert,5\nb,gru,6", {}, {"a bert": (5, "s"), "b gru": (6, "s")}),
        (
            "GPU,Model,pp,tg\na,8B,90,9\n,70B,OOM,1\nb,8B,80,8",
            {"unit": "t/s", "value": "tg"},
            {"a 8B tg": (9, "t/s"), "a 70B tg": (1, "t/s"), "b 8B tg": (8, "t/s")},
        ),
        ("Model,GPU,t/s\nllama 7B,a,9\nqwen 3B,b,8", {}, {"a llama 7B": (9, "t/s"), "b qwen 3B": (8, "t/s")}),
        (
            "CPU,Model,GFLOPS\ni7,XPS,9\ni7,T14,8",
            {},
            {"i7 GFLOPS": (9, "GFLOPS"), "i7 (2) GFLOPS": (8, "GFLOPS")},
        ),
        (
            "Model,CPU,GFLOPS\nPi 4B,A72,9\nPi 3B,A53,8",
            {},
            {"Pi 4B GFLOPS": (9, "GFLOPS"), "Pi 3B GFLOPS": (8, "GFLOPS")},
        ),
        (
            "Precision,GPU,A (s)\nfp16,a,1\nfp32,a,2",
            {},
            {"a A (s) precision=fp16": (1, "s"), "a A (s) precision=fp32": (2, "s")},
        ),
        ("Build,Wattage,Box,A (s)\n8.9.2,90W,a,1", {}, {"a A (s)": (1, "s")}),
        ("Host,Case,Time (s)\na,u,1\na,v,2", {"by": ("case",)}, {"a u": (1, "s"), "a v": (2, "s")}),
        (
            "Host,Fans,A (s)\na,1,5\na,2,4",
            {"by": ("Fans",)},
            {"a A (s) fans=1": (5, "s"), "a A (s) fans=2": (4, "s")},
        ),
        (
            "Host,Trial,A (s)\na,1,5\na,2,6\nb,1,7\nb,2,crashed",
            {},
            {"a A (s)": (5, 6, "s"), "b A (s)": "crashed"},
        ),
        (
            markdown(
                "model | size | ngl | threads | test | t/s\n"
                "llama 1B | 1.2 GiB | 0 | 2 | pp64 | 8.50 \u00b1 0.10\n"
                "llama 1B | 1.2 GiB | 0 | 4 | pp64 | 15.25 \u00b1 0.30"
            ),
            {"host": "box"},
            {"box llama 1B pp64 threads=2": (8.5, "t/s"), "box llama 1B pp64 threads=4": (15.25, "t/s")},
        ),
        (
            "model_type,n_prompt,avg_ts\nllama 1B,64,8.5",
            {"host": "box", "unit": "t/s", "value": "avg_ts"},
            {"box llama 1B avg_ts n_prompt=64": (8.5, "t/s")},
        ),
        ("Command,Mean [s]\ngzip,2\nxz,9", {"host": "box"}, {"box gzip": (2, "s"), "box xz": (9, "s")}),
        (
            "Results\nBenchmark,a,b\nSort (s),1,2\nRead (MB/s),30,OOM",
            {"transpose": True},
            {
                "a Sort (s)": (1, "s"),
                "a Read (MB/s)": (30, "MB/s"),
                "b Sort (s)": (2, "s"),
                "b Read (MB/s)": "OOM",
            },
        ),
        (
            "Rank,Name,Computer,Rmax [TFlop/s]\n1,Big,Cray,9\n2,,Bull,8",
            {},
            {"Big Rmax [TFlop/s]": (9, "TFLOPS"), "Bull Rmax [TFlop/s]": (8, "TFLOPS")},
        ),
        (
            markdown("| Sort<br>[s]\n**a** x2 [^1] | **1.250** (\u00b1 0.020)\nb<sup>2</sup> | <b>2</b>"),
            {},
            {"a x2 Sort [s]": (1.25, "s"), "b Sort [s]": (2, "s")},
        ),
    ],
)
def test_shapes(load, text, options, expected):
    assert {" ".join(key): value for key, value in found(load(text, **options).added).items()} == expected
    assert load(text, **options).added == []


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("model,size,test,t/s\nllama 1B,1.2 GiB,pp,9\nllama 1B,1.2 GiB,tg,3", {}, "--host NAME"),
        ("Model,card-a,card-b\nresnet50,1,2\nbert,3,4", {"unit": "s"}, "--transpose"),
        ("cpu_info,model_type,n_gen,t/s\ni9,llama 1B,0,9\ni9,llama 1B,8,3", {}, "--host NAME"),
        ("Host,Read (MB/s)\na,1\n\nHost,Write (MB/s)\na,2", {}, "Row 4.*second table"),
        ("Host,IOPS (K)\na,415", {"unit": "IOPS"}, "Row 2.*scales it.*kIOPS"),
        ("Host,IOPS (K)\na,415\nb,350k", {"unit": "kIOPS"}, "Row 3.*scales it"),
        ("Model,Status,t/s\nllama 1B,ok,9", {}, "--host NAME"),
        ("Host,A (s)\na,62.1*\nb,~900", {}, r"Row 2, column 'A \(s\)': '62.1\*'"),
        ("Test,a,b\nA (s),1,2*", {"transpose": True}, "columns counted as rows.*Row 3"),
        ("Host,A (s)\na,1\nb,2", {"host": "c"}, "Leave --host out"),
        ("Test,Fans,Time (s)\nu,1,5\nu,2,6", {"host": "c"}, "Rows 2 and 3.*--by COLUMN"),
        ("Host,A (s)\na,1", {"by": ("B",)}, "No column is called 'B'"),
        ("Host,A (s),B\na,1,2.5", {}, "column 'B'.*--unit.*--value"),
        ("Host,Memory (GB/s),Score\na,1,2", {}, "column 'Score'.*--unit"),
        ("Host,Test,Value,Unit\na,u,1,points", {}, "--better"),
        ("Host,Test,Value,Unit\na,u,1,points\na,v,2,W", {"higher_is_better": True}, "only one such unit"),
        ("Host,Test,Value,Unit\na,u,1,s\nb,u,2,MB/s", {}, "Row 3.*Use one unit"),
        ("Host,Test,Time (s),Unit\na,u,1,ms", {}, "Row 2.*Keep one unit"),
        ("Host,Test,Time (s)\na,u,1\na,v,2\nb,,3", {}, "Row 4, column 'Test' is empty"),
        ("Host,Test,GFLOPS\na,u,1\na,v,2", {"rank_with": "linpack"}, "several tests"),
        ("Host,A (s)\na,1", {"table": "2"}, "Leave --table out"),
        ("Test,a,b\nu,1\nv,1,2", {"transpose": True, "unit": "s"}, "Row 2 has 2 cells"),
        (markdown("Host | A (s)\na | 10<sup>3</sup>\nb | 2"), {}, "Row 3.*not a number"),
        (markdown("Host | A (s)\na | 1") + "\n| b | 2 |", {}, "Row 5.*without headings"),
    ],
)
def test_a_refusal_names_what_settles_it(load, store, text, options, message):
    with pytest.raises(BadInput, match=message):
        load(text, **options)
    assert store.runs() == []


def test_a_long_table_keeps_each_rows_notes_and_one_price(load):
    a, b, c, _ = load(
        "Host,Test,Time (s),OS,Notes,Price\na,u,1,Debian,hot,$500\na,v,2,Debian,,\nb,u,3,,,$10\nb,v,4,,,$20"
    ).added
    assert (a.machine.notes, a.machine.usd, a.details, b.details) == ("OS: Debian", 500, {"note": "hot"}, {})
    assert (c.machine.usd, c.details) == (None, {"note": "Price: $10"})


def test_a_later_file_is_converted_to_the_stored_unit(load, store):
    load("Host,Read\na,900 MB/s")
    assert "converted from GB/s to MB/s" in load("Host,Read\nb,3.4 GB/s").remarks[0]
    assert load("Host,Read\nb,3.4 GB/s").added == []
    assert list(found(store.cells()).values()) == [(900, "MB/s"), (3400, "MB/s")]


@pytest.mark.parametrize(
    ("heading", "first", "second"), [("Model", "llama 7B", "qwen 3B"), ("Benchmark", "bert", "gru")]
)
def test_two_files_of_different_tests_are_not_ranked_together(load, store, heading, first, second):
    def text(host, test):
        return f"GPU,{heading},t/s\n{host},{test},9\n{host}2,{test},8"

    load(text("a", first), "one.csv")
    assert not load(text("b", first.upper().replace(" ", "-")), "same.csv").added[0].warnings
    with pytest.raises(BadInput, match=f"'{second}' in table.csv and '{first}' in one.csv.*--by '{heading}'"):
        load(text("c", second))
    assert {cell.workload for cell in load(text("c", second), by=(heading,)).added} == {second}
    assert load(text("d", second), workload="t/s").added[0].warnings[0].kind == "other-test"
    assert load(text("a", first), "one.csv").added == []


def test_a_model_that_may_be_the_machines_make_is_imported_with_a_warning(orch):
    for host, model in (("a", "ours-v1"), ("b", "ours-v2")):
        (orch.dir / f"{host}.csv").write_text(f"GPU,Model,Time (s)\n{host},{model},9\n")
        said = orch("import", f"{host}.csv").stderr
    cause = "'Model' is 'ours-v2' in b.csv and 'ours-v1' in a.csv"
    assert cause in " ".join(said.split())
    assert f"b: {cause}" in " ".join(orch("rank").stdout.split())


def test_makes_that_differ_within_a_file_and_verdicts_are_no_tests(load):
    load("Host,Model,Test,GFLOPS\na,R740,passed,9\nb,XPS,passed,8")
    assert not load("Host,Model,Test,GFLOPS\nc,T14,failed,7", "more.csv").added[0].warnings


def test_what_stays_a_note_against_expectation_is_told(load):
    said = " ".join(load("Host;Precision;Prix;A (s)\na;fp16;899 \u20ac;1\nb;fp32;999 \u20ac;2").remarks)
    assert "--by 'Precision' keeps them apart" in said
    assert "'Prix' is kept as a note, not as a price: it is not in US dollars" in said


def test_a_parameter_that_only_one_file_has_is_named(orch):
    (orch.dir / "a.csv").write_text("test,fa,t/s\npp,0,5\npp,1,6\n")
    (orch.dir / "b.csv").write_text("test,t/s\npp,4\n")
    orch("import", "a.csv", "--host", "a")
    assert "gives fa as a parameter" in " ".join(orch("import", "b.csv", "--host", "b").stderr.split())
    assert "its table has it only with" in " ".join(orch("rank").stdout.split())


def test_no_column_is_asked_for_where_none_would_help(load):
    load("Host,GFLOPS\na,5", workload="linpack")
    assert load("Host,GFLOPS\na,5", rank_with="linpack").remarks == []
    assert load("Host,GFLOPS\nb,6", "other.csv", workload="linpack").remarks == []
    load("test,fa,t/s\npp,0,4", host="b")
    assert "set run 0004 aside" in load("test,fa,t/s\npp,0,4", host="b", by=("fa",)).remarks[-1]


def test_only_tables_and_sheets_with_figures_are_numbered(load):
    page = "\n".join(map(markdown, ["GPU | VRAM\na | 8 GB", "GPU | 7B\na | 50.1"]))
    with pytest.raises(BadInput, match=r"only such tables are counted.* NUMBER: 1 \(no title, row 5\)\."):
        load(page, "page.md", table="2", unit="tokens/s")
    assert load(page, "page.md", table="1", unit="tokens/s").added[0].values == [50.1]
    book = openpyxl.Workbook()
    second = book.create_sheet()
    second.append(["GPU", "A (s)"])
    second.append(["a", 3])
    assert load(saved(book), "t.xlsx", table="1").added[0].values == [3]


def test_a_tables_run_has_the_uid_that_release_e76f077_gave_it(load):
    assert load("Host,A (s)\na,1.5\nb,x").added[0].run.uid == "import-8c4b4817235daae06d9958e0"


def test_the_tables_of_a_page_stay_apart(orch):
    parts = ("# Setup", markdown("Part | Make\nfan | ours"), "## Small", markdown("GPU | Step (ms)\na | 5"))
    parts += ("## Large", markdown("GPU | Step (ms)\na | OOM\nb | 50"), markdown("GPU | Load (s)\na | 2"))
    (orch.dir / "page.md").write_text("\n".join(parts))
    said = " ".join(orch("import", "page.md", expect=2).stderr.split())
    assert "--table NUMBER: 1 (Small, row 7), 2 (Large, row 12) and 3 (Large, row 17)" in said
    orch("import", "page.md", "--table", "small")
    assert "1 without a result (OOM)" in orch("import", "page.md", "--table", "2", "--workload", "Big").stdout
    orch("import", "page.md", "--table", "3")
    assert [(c["workload"], c["value"], c["reason"]) for c in orch.cells()] == [
        ("Small: Step (ms)", 5, None),
        ("Big", None, "OOM"),
        ("Big", 50, None),
        ("Load (s)", 2, None),
    ]
    assert "Big: no result in its table: OOM" in orch("rank", "--workloads", "Big").stdout
    orch("report", "--out", "report.html")
    assert "OOM" in (orch.dir / "report.html").read_text().partition("<table")[2].partition("<script")[0]


def test_the_options_for_other_shapes(orch):
    (orch.dir / "wide.csv").write_text("Test,a,b\nSort (s),1,2\n")
    (orch.dir / "one.csv").write_text("Date,Case,Time (s)\n01/02/2020,u,3\n01/03/2020,u,4\n")
    orch("import", "wide.csv", "--transpose")
    said = orch("import", "one.csv", "--host", "c", "--by", "Case", "--date-order", "dmy").stdout
    assert "dated 2020-02-01 to 2020-03-01" in said
    assert [(c["host"], c["workload"], c["value"]) for c in orch.cells()] == [
        ("c", "u", 3),
        ("c", "u", 4),
        ("a", "Sort (s)", 1),
        ("b", "Sort (s)", 2),
    ]


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_costs_only_its_filled_cells_and_a_sheet_can_be_picked(load):
    book = openpyxl.Workbook()
    for sheet, value in ((book.active, 5), (book.create_sheet("Later"), 7)):
        sheet.append(["GPU", "A (s)"])
        sheet.append(["a", value])
    book.active["Z1048576"].number_format = "0.00"
    assert found(load(saved(book), "t.xlsx", table="1").added) == {("a", "Sheet: A (s)"): (5, "s")}
    del book["Sheet"]["Z1048576"]
    assert found(load(saved(book), "t.xlsx", table="later").added) == {("a", "Later: A (s)"): (7, "s")}
    with pytest.raises(BadInput, match=r"second table.*--table"):
        load(saved(book), "t.xlsx")
    for number in range(3, 100):
        book.active.cell(number, 1, "b")
    book.active["XFD1"] = "stray"
    with pytest.raises(BadInput, match="limit is 1,000,000 cells"):
        load(saved(book), "t.xlsx")


def test_a_cells_format_gives_its_unit(load):
    book = openpyxl.Workbook()
    for row in (["GPU", "A (ms)"], ["a", 12.5], ["b", 1.2], ["c", 2500]):
        book.active.append(row)
    for place, shown in (("B2", '0.0" ms"'), ("B3", '#,##0.0" s"'), ("B4", '0.0," s"')):
        book.active[place].number_format = shown
    assert list(found(load(saved(book), "t.xlsx").added).values()) == [(0.0125, "s"), (1.2, "s"), (2.5, "s")]


@pytest.mark.parametrize("start", [b"Host,A (s)\n", b'{"schema": 1'])
def test_a_huge_file_is_refused_unread(orch, start):
    with (orch.dir / "huge").open("wb") as file:
        file.write(start)
        file.truncate(5 * 10**9)  # sparse
    assert "limit is 20 MB" in " ".join(orch("import", "huge", expect=2).stderr.split())


def test_a_workbook_is_measured_before_it_is_unpacked(load):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.infolist()[0].file_size = 10**9
    with pytest.raises(BadInput, match=r"unpacks to 1\.0 GB.*limit is 200 MB"):
        load(file.getvalue(), "t.xlsx")


def test_many_rows_with_one_name_keep_their_numbers_in_any_order(load):
    rng = random.Random(1)
    rows = [f"box,{rng.randint(1, 5)},{rng.randint(1, 5)},{i + 1}" for i in range(300)]
    first = found(load("\n".join(["Host,A (s),B (s),C (s)", *rows])).added)
    assert first["box (300)", "C (s)"] == (300, "s")
    rows[17] = "box,9," + rows[17].split(",", 2)[2]
    rng.shuffle(rows)
    assert found(load("\n".join(["Host,A (s),B (s),C (s)", *rows])).added) == {
        ("box (18)", "A (s)"): (9, "s")
    }


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.frozensets(st.integers(0, 4), min_size=1), max_size=30), st.data())
def test_namesakes_that_are_stored_get_a_name_with_their_figures(rows, data):
    stored = {f"n{i}": row for i, row in enumerate(rows)}
    again = data.draw(st.permutations([*rows, frozenset({0, 9})]))
    names = namesakes.assign(again, [*stored, "new"], stored)
    assert sorted(names) == sorted([*stored, "new"])
    assert [stored.get(name, frozenset({0, 9})) for name in names] == again


@pytest.mark.parametrize("seed", range(30))
def test_one_set_of_figures_in_every_shape(seed):
    rng = random.Random(seed)
    hosts, tests = ["a", "b", "c"][: rng.randint(2, 3)], ["sort", "zip", "scan"][: rng.randint(2, 3)]
    truth = {(h, t): rng.choice([rng.randint(1, 9999) / 100] * 4 + ["OOM"]) for h in hosts for t in tests}
    truth["a", "sort"] = 1.5

    def text(host, test):
        value = truth[host, test]
        return value if value == "OOM" else rng.choice(["{} s", "{} \u00b1 0.05", "{}"]).format(value)

    wide = [["Host", "Wattage", *tests], *([h, "90W", *(text(h, t) for t in tests)] for h in hosts)]
    long = [
        ["Host", "Test", "Result", "Cores"],
        *([*key, text(*key), "8"] for key in rng.sample([*truth], len(truth))),
    ]
    order = rng.sample(range(4), 4)
    swapped = [["Test", *hosts], *([t, *(text(h, t) for h in hosts)] for t in tests)]
    for rows in (wide, [[row[i] for i in order] for row in long], swapped):
        separator = rng.choice([",", ";", "\t", " | "])
        written = "\n".join(map(separator.join, rows))
        read = grid.from_text(markdown(written) if "|" in separator else written)
        machines = table.read(grid.transposed(read) if rows is swapped else read, Options(unit="s"), [])
        assert {(m.name, s.workload): s.reason or s.values[0] for m in machines for s in m.scores} == truth


HEADINGS = [
    "Host",
    "Model",
    "Test",
    "Date",
    "Unit",
    "Value",
    "A (s)",
    "Threads",
    "Trial",
    "Price",
    "Name",
    "",
]
CELLS = [
    "a",
    "bert",
    "",
    "1",
    "2",
    "0",
    "2.5",
    "s",
    "MB/s",
    "OOM",
    "2020-01-02",
    "1/2/20",
    "Total",
    "$5",
    "3W",
]
OPTIONS = [{}, {"unit": "s"}, {"host": "h"}, {"by": ("Test",)}, {"value": "Value"}, {"transpose": True}]


def test_any_table_is_imported_whole_or_refused(load, store):
    rng, imported = random.Random(1), 0
    for _ in range(400):
        headings = rng.sample(HEADINGS, rng.randint(1, 4))
        rows = [[*rng.choices(CELLS, k=len(headings)), "7 s"] for _ in range(rng.randint(1, 3))]
        with contextlib.suppress(BadInput), store.transaction() as db:
            added = load("\n".join(map(",".join, [[*headings, "B"], *rows])), **rng.choice(OPTIONS)).added
            assert all(cell.host and cell.workload and min(cell.values, default=1) > 0 for cell in added)
            assert len({(cell.host, cell.case, cell.run.uid) for cell in added}) == len(added) > 0
            imported += 1
            db.rollback()
            db.execute("BEGIN")
    assert imported > 40


def test_a_table_follows_a_renamed_host_and_says_when_it_is_hidden(orch):
    (orch.dir / "t.csv").write_text("Host,A (s)\nold,1\n")
    orch("import", "t.csv")
    orch("store", "hide", "1")
    assert "`orch store unhide 0001`" in " ".join(orch("import", "t.csv").stderr.split())
    orch("store", "unhide", "1")
    orch("store", "rename-host", "old", "new")
    (orch.dir / "t.csv").write_text("Host,A (s),B (s)\nold,1,2\n")
    orch("import", "t.csv")
    assert [(c["host"], c["value"]) for c in orch.cells()] == [("new", 1), ("new", 2)]
