"""Tables that date their rows."""

import contextlib
import datetime
import io
import re

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.attempts import latest
from orchestrator.analysis.past import Past
from orchestrator.analysis.results import Result
from orchestrator.errors import BadInput
from orchestrator.exchange import dates
from orchestrator.store import edits
from orchestrator.text import day
from tests.rig import needs


def history(cells):
    return [(day(c.run.started), c.host, *c.values) for c in cells]


def test_the_case(load, store):
    load(needs.shared("cases/table-dated.csv").read_bytes())
    assert history(store.cells()) == [
        ("2026-03-01", "node1", 500),
        ("2026-03-01", "node2", 510),
        ("2026-04-01", "node1", 400),
    ]


def test_the_latest_is_by_date_whatever_the_order_of_rows_and_files(load, store):
    load("Host,When,GFLOPS\na,2020-04-01,400\na,2020-03-01,500\na,2020-05-01,\nb,2020-05-01,x")
    imported = load("Host,Date,GFLOPS\na,1 Feb 2020,400\na,1 Mar 2020,500")
    assert (history(imported.added), imported.remarks) == ([("2020-02-01", "a", 400)], [])
    assert history(latest(store.cells())) == [("2020-04-01", "a", 400), ("2020-05-01", "b")]
    assert "450 GFLOPS replaces 400" in load("Host,Date,GFLOPS\na,2020-04-01,450").remarks[0]
    assert history(latest(store.cells()))[0] == ("2020-04-01", "a", 450)


def test_figures_that_came_without_dates(load):
    load("Host,GFLOPS\na,500")
    assert load("Date,Host,GFLOPS\n2001-03-01,a,500").added == []
    assert "`orch store hide 0001`" in load("Date,Host,GFLOPS\n2001-04-01,a,400").remarks[0]


@pytest.mark.parametrize(
    ("first", "second", "options"),
    [
        ("03/04/2020", "13/04/2020", {}),
        ("4/3/20", "4/13/20", {}),
        ("03.04.2020", "13.04.2020", {}),
        ("20200403", "2020/04/13", {}),
        ("43924", "43934", {}),  # a spreadsheet's days, where the cell lost its format
        ('"April 3rd, 2020"', "13-Apr-20", {}),
        ("2020-04-03 00:00:00", "4/13/2020 1:30 PM", {"date_order": "mdy"}),
    ],
)
def test_spellings(load, first, second, options):
    added = load(f"Date,Host,GFLOPS\n{first},a,1\n{second},a,2", **options).added
    assert history(added) == [("2020-04-03", "a", 1), ("2020-04-13", "a", 2)]


def test_a_time_with_a_zone_and_a_workbooks_date(load):
    (cell,) = load("Timestamp,Host,GFLOPS\n2020-04-03T12:00:00+02:00,a,1").added
    assert cell.run.started == datetime.datetime(2020, 4, 3, 10, tzinfo=datetime.UTC).timestamp()
    book = openpyxl.Workbook()
    book.active.append(["Date", "Host", "GFLOPS"])
    book.active.append([datetime.date(2020, 4, 3), "b", 2])
    book.save(file := io.BytesIO())
    assert history(load(file.getvalue(), "t.xlsx").added) == [("2020-04-03", "b", 2)]


@pytest.mark.parametrize(
    ("second", "message"),
    [("02/03/2020", "--date-order dmy or mdy"), ("2020-02-30", "is not a date")],
)
def test_a_doubt_is_refused_only_where_dates_tell_rows_apart(load, second, message):
    with pytest.raises(BadInput, match=f"Row 3.*{message}"):
        load(f"Date,Host,GFLOPS\n2020-01-01,a,1\n{second},a,2")
    imported = load(f"Date,Host,GFLOPS\n2020-01-01,a,1\n{second},b,2")
    assert message in imported.remarks[0] and imported.added[0].machine.notes == "Date: 2020-01-01"


def test_seconds_since_1970_a_total_and_dates_that_cannot_be_read(load):
    (cell,) = load("Timestamp,Host,GFLOPS\n1585900000,a,1\nTotal,,1").added
    assert cell.run.started == 1585900000
    assert load("Host,Time\nb,43924", unit="ms").added[0].values == [43924]
    with pytest.raises(BadInput, match="Row 4, column 'Date': '' is not a date"):
        load("Date,Host,GFLOPS\n2020-01-01,a,1\n2020-01-02,a,2\n,a,3")


@pytest.mark.parametrize(("first", "second"), [("spring", "autumn"), ("2019", "2020"), ("2020-01-01", "")])
def test_namesakes_without_a_day_each_stay_two_machines(load, first, second):
    imported = load(f"Date,Host,GFLOPS\n{first},a,1\n{second},a,2")
    assert [cell.host for cell in imported.added] == ["a", "a (2)"]
    assert "The dates stay notes" in imported.remarks[0]


def test_a_launch_date_is_a_note(load):
    (cell,) = load("Host,Release date,A (s)\na,2001-01-01,1").added
    assert cell.machine.notes == "Release date: 2001-01-01"


def test_a_date_in_the_future_is_refused(load):
    with pytest.raises(BadInput, match=r"Row 2.*'2162-03-01' is in the future"):
        load("Host,Date,GFLOPS\na,2162-03-01,5\nb,2020-05-01,510")
    assert "The dates stay notes" in load("Host,Date,GFLOPS\na,2162-03-01,5\nb,soon,510").remarks[0]


def test_a_wrong_date_is_corrected_by_hiding_its_run(load, store):
    table = "Host,Date,GFLOPS\na,2020-03-{},5\nb,2020-03-20,6"
    edits.set_hidden(store, load(table.format("20")).added[0].run, True)
    load(table.format("02"))
    assert history(store.cells()) == [("2020-03-02", "a", 5), ("2020-03-20", "b", 6)]


def test_an_old_figure_is_told_from_its_machines_new_ones(orch):
    rows = ["2020-04-03,a,905,9,555", "2020-12-12,a,n/a,8,565", "2020-12-12,b,1600,7,565"]
    rows += ["2020-12-10,c,700,,565", "2020-12-12,c,,6,565"]  # one session, over some days
    (orch.dir / "t.csv").write_text("\n".join(["Date,Host,Net (images/s),Build (s),Driver", *rows]))
    assert "Left out 3 empty cells" in orch("import", "t.csv").stderr
    notes = {note["kind"]: note["message"] for note in orch.json("rank", "--json")["notes"]}
    assert notes["old-figure"].endswith(": Net (images/s) on a (2020-04-03).")
    compared = orch.json("compare", "--baseline", "b", "--json")["rows"]
    assert [row["value"] for row in compared if "old-figure" in row["caveats"]] == [905]
    assert "Driver: 565; but for Net (images/s), Driver: 555" in orch("explain", "a", "b").stdout


def test_the_figures_of_an_old_run_that_were_measured_again_have_no_warning(load, store):
    load("Date,Host,A (s),B (s)\n2020-01-01,a,1,2\n2020-06-01,a,3,")
    past = Past(cells := store.cells())
    assert [cell.values for cell in cells if Result(cell, past).warnings] == [[2]]


def test_the_report_draws_the_history_and_an_export_keeps_it(orch):
    (orch.dir / "t.csv").write_text("Date,Host,GFLOPS\n2020-03-01,a,500\n2020-04-01,a,400\n2020-04-01,b,9\n")
    orch("import", "t.csv")
    (orch.dir / "ours.json").write_text(orch("export", "--format", "json").stdout)
    orch("--store", "theirs", "import", "ours.json")
    assert "Nothing" in orch("--store", "theirs", "import", "t.csv").stdout
    assert "2020-04-01" in orch("compare", "--baseline", "a", "--markdown").stdout
    orch("report", "--out", "report.html")
    assert re.search(r'<section[^>]* id="history"', (orch.dir / "report.html").read_text())


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.dates(datetime.date(1990, 1, 1), datetime.date(2060, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%b %d, %Y", "%d %B %Y", "%Y%m%d"]),
)
def test_a_date_is_read_right_or_found_ambiguous(date, form):
    text = date.strftime(form)
    try:
        assert dates.read(text, dates.order_of([text])).stamp == f"{date:%Y%m%d}"
    except dates.Ambiguous:
        assert "/" in form and date.day <= 12


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.sampled_from([*"-/.:T Z+", "2020", "0001", "1", "31", "00", "99", "Mar", "PM"]), max_size=12)
)
def test_any_text_is_a_date_or_none(pieces):
    with contextlib.suppress(dates.Ambiguous):
        date = dates.read("".join(pieces), None)
        assert date is None or date.epoch > 0
