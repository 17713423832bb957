"""A table's price columns."""

import contextlib
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis import prices
from orchestrator.exchange import grid, table
from orchestrator.exchange.scores import Options
from orchestrator.store import edits


def read(heading, *cells, scores="2", **options):
    """Each row's purchase price and rent, its notes, and the remarks."""
    lines = [f"GPU\tBERT (s)\t{heading}", *(f"g{i}\t{scores}\t{text}" for i, text in enumerate(cells))]
    return of_grid(grid.from_text("\n".join(lines)), **options)


def of_grid(found, **options):
    remarks = []
    rows = table.read(found, Options(**options), remarks)
    assert {score.workload for row in rows for score in row.scores} == {"BERT (s)"}
    prices = [{kind: price.usd for kind, price in row.prices.items()} for row in rows]
    return [(p.get("usd"), p.get("usd_per_hour")) for p in prices], [r.notes for r in rows], " ".join(remarks)


@pytest.mark.parametrize(
    "heading", ["Price", "Price ($)", "COST", "USD", "$", "MSRP", "price_usd", "Price in US$", "Used price"]
)
def test_purchase_prices(heading):
    for text in ("1299", "$1,299", "1,299", "1.299,00 $", "1 299 USD", "US$ 1,299.00", "~$1299"):
        assert read(heading, text)[:2] == ([(1299, None)], [None])
    assert read(heading, "$1.3k", "", "n/a", "0")[0] == [(1300, None), *[(None, None)] * 3]


@pytest.mark.parametrize(
    ("heading", "text"),
    [
        *(
            (h, "0.35")
            for h in ("$/h", "Price per hour", "Rent", "usd_per_hour", "Hourly rate", "Cost (USD/hr)")
        ),
        *(("Price", text) for text in ("$0.35/hr", "0,35 $ per hour", "$0.35 an hour", "$255.50/mo")),
        *(("Monthly price", "255.5"), ("Rent ($/month)", "$255.50"), ("$/day", "8.40"), ("$/h", "$8.4/day")),
        ("$/month\t$/h", "200\t0.35"),
    ],
)
def test_rents(heading, text):
    assert read(heading, text)[0] == [(None, pytest.approx(0.35))]


def test_a_column_may_hold_both_kinds_and_a_table_both_columns():
    assert read("Price", "$999", "$1.212/h")[0] == [(999, None), (None, 1.212)]
    assert read("Price\tRent", "999\t0.5")[0] == [(999, 0.5)]
    assert read("Price", "1.299", scores="2,5")[0] == [(1299, None)]


@pytest.mark.parametrize(
    ("heading", "text", "why"),
    [
        *(
            (heading, "999", "Convert it to US dollars")
            for heading in ("Price (\u20ac)", "EUR", "Price CAD $")
        ),
        *(("Price", text, "Convert it to US dollars") for text in ("999 \u20ac", "\u00a3999", "999 CHF")),
        *(("Price", text, "not one amount") for text in ("$300-400", "A$999", "-$50", "ask", "<$99", "$9/m")),
        *(
            (heading, "$999", "Head it 'Purchase price ($)'")
            for heading in ("Power cost", "Price (k$)", "eBay")
        ),
        ("Price", "0.35", "could be a purchase price or a rent"),
        ("Rent", "250", "for an hour or for a month"),
        ("Price", "$12.499", "could be 12499 or 12.499"),
        ("$/h", "1,299", "--decimal"),
        ("Price", "1e400", "Write it plainly"),
        ("New price\tUsed price", "900\t500", "each give a purchase price"),
    ],
)
def test_a_doubtful_price_stays_a_note(heading, text, why):
    prices, (notes,), remarks = read(heading, text)
    assert prices == [(None, None)] and text.split("\t")[0] in notes and why in remarks


def test_one_doubtful_cell_spoils_only_those_that_it_puts_in_doubt():
    assert read("Price", "999", "ask")[0] == [(999, None), (None, None)]
    assert read("Price", "999", "\u20ac500", "$700")[0] == [(None, None), (None, None), (700, None)]
    assert read("Price", "32.77", "0.35")[0] == [(None, None)] * 2


@pytest.mark.parametrize("heading", ["Price/performance", "Cost per epoch", "Cost/1M tokens ($)", "Perf/$"])
def test_a_ratio_is_no_price(heading):
    prices, notes, remarks = read(heading, "$12")
    assert (prices, notes) == ([(None, None)], [f"{heading}: $12"]) and "as a price" not in remarks


def test_a_row_of_units_and_a_comma_without_quotes():
    def price(text):
        return of_grid(grid.from_text(text))[0]

    assert price("GPU,BERT (s),Price\n,s,$/h\na,2,40") == [(None, 40)]
    assert price("GPU,BERT (s),Price\n,s,EUR\na,2,40") == [(None, None)]
    assert price("GPU,BERT (s),Price,Notes\na,2,$12,499") == [(None, None)]


def test_a_workbook_has_the_currency_in_its_format():
    formats = ["General", '"$"#,##0.00_);[Red]("$"#,##0.00)', "[$$-409]#,##0", '_("$"* #,##0_)', '0.00"/h"']
    found = []
    for shown in [*formats, "#,##0.00\\ [$\u20ac-407]", '#,##0 "kr"']:
        book, saved = openpyxl.Workbook(), io.BytesIO()
        book.active.append(["GPU", "BERT (s)", "Price"])
        book.active.append(["a", 2, 999])
        book.active["C2"].number_format = shown
        book.save(saved)
        found += of_grid(grid.from_workbook(saved.getvalue()))[0]
    assert found == [*[(999, None)] * 4, (None, 999), (None, None), (None, None)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(["Price", "Rent", "$/month"]), st.text("0123456789.,$k/hme- \u20ac", max_size=9))
def test_no_price_refuses_a_table(heading, text):
    prices, *_ = read(heading, "", text)
    assert all(usd is None or 0 < usd < 1e12 for row in prices for usd in row)


def test_importing_again_updates_the_price(orch):
    def load(text):
        (orch.dir / "t.csv").write_text(text)
        return orch("import", "t.csv").stdout

    def stored():
        with contextlib.closing(orch.store()) as store:
            prices.update(cells := store.cells(), None)
            return {(c.host, c.machine.usd, c.machine.notes) for c in cells}

    load("GPU,BERT (s),Price (EUR)\na,2,500\nb,4,100")
    with contextlib.closing(orch.store()) as store:  # as the release kept a price
        for cell in store.cells():
            cell.machine.notes = cell.machine.notes.replace(" (EUR)", "")
            store.replace_machine(cell.run, cell.machine)
    priced = "GPU,BERT (s),Price\na,2,500\nb,4,100"
    assert load(priced) == "Updated 2 prices from t.csv:\n  a: $500\n  b: $100\n"
    assert load(priced) == "Nothing in t.csv is new.\n"
    assert "Updated" not in load("GPU,GRU (s)\na,1\nb,3")
    assert stored() == {("a", 500, None), ("b", 100, None)}
    said = load("GPU,BERT (s),Price\na,2,450\nb,4,n/a")
    assert "a: $450 replaces $500" in said and "b: no price replaces $100" in said
    assert stored() == {("a", 450, None), ("b", None, None)}
    assert "a: no price replaces $450" in load("GPU,BERT (s),Price\na,2,\nb,4,90")


DATED = "Host,Date,A (s),Price\n"
BOTH = f"{DATED}a,2020-01-01,1,$500\na,2020-03-01,2,$400"


@pytest.mark.parametrize(
    ("tables", "present", "without_the_newest_run"),
    [
        ([BOTH], 400, 500),
        ([BOTH, BOTH.replace("$400", "$450")], 450, 500),
        ([BOTH, BOTH.replace("$500", "$550")], 400, 550),
        ([BOTH, BOTH.replace("$400", "")], 500, 500),
        ([BOTH, f"{DATED}a,2020-02-01,3,$480"], 400, 480),
        ([BOTH, f"{DATED}a,2020-02-01,3,"], 400, None),
        ([f"{BOTH}\na,2020-04-01,n/a,$300\na,2019-01-01,n/a,$900"], 300, 500),
        ([BOTH, "Host,B (s)\na,1"], 400, 400),
        ([BOTH, "Host,B (s),$/h\na,1,0.5"], 400, 400),
        (["Host,A (s),Price\na,1,$500", "Host,A (s),Price\na,2,$5000"], 5000, 500),
        (["Host,A (s),Price\na,1,$500", "Host,B (s)\na,1", "Host,A (s),Price\na,1,$450"], 450, 450),
    ],
)
def test_a_price_belongs_to_its_rows_run(load, store, tables, present, without_the_newest_run):
    def shown():
        prices.update(cells := store.cells(), None)
        return {cell.machine.usd for cell in cells}

    for text in tables:
        load(text, f"{'B' in text}.csv")
    assert shown() == {present}
    assert load(text).repriced == [] and shown() == {present}
    edits.set_hidden(store, store.runs()[-1], True)
    assert shown() == {without_the_newest_run}


def test_a_dated_price_that_an_undated_one_beats_is_named(load):
    load("Host,A (s),Price\na,1,$500", "old.csv")
    imported = load("Host,Date,B (s),Price\na,2020-01-01,2,$400")
    assert not imported.repriced and "a: $400 is dated before the import of $500" in imported.remarks[-1]
    assert load("Host,A (s),Price\na,1,$400", "old.csv").repriced == ["a: $400 replaces $500"]
