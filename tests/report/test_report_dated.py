"""A dated table in the report, which is imported, made and read in three time zones."""

import itertools

import pytest

from ..rig.browser import drawn, opened
from ..rig.cli import Orch

TABLE = """Host,Date,Net (images/s),Build (s),Driver,Price
RTX 3090,2020-03-01,910,131,550,$749
RTX 3090,2020-03-02,905,130,555,$749
RTX 3090,2020-03-03,n/a,128,565,$749
RX 7900 XTX,2020-03-01,n/a,100,6.1.0,$799
RX 7900 XTX,2020-03-02,1010,140,6.2.0,$799
RX 7900 XTX,2020-03-03,1010,failed in `make`,6.3.0,$799
RTX 4090,2020-03-01,,93,550,$1599
RTX 4090,2020-03-03,1600,94,565,$1599
Arc B580,2020-01-15,420,150,1.3.0,$249
"""


@pytest.fixture(scope="module")
def orch(tmp_path_factory):
    orch = Orch(tmp_path_factory.mktemp("dated"))
    (orch.dir / "t.csv").write_text(TABLE)
    orch.env["TZ"] = "EAST-14"
    orch("import", "t.csv")
    orch.env["TZ"] = "WEST+11"
    orch("report")
    return orch


@pytest.fixture(scope="module")
def page(browser, orch):
    with opened(browser, orch.dir / "reports/index.html", timezone_id="Asia/Tokyo") as page:
        yield page


def row(page, host):
    return page.locator(".matrix tbody tr", has_text=host).first


def test_an_old_figure_has_its_own_date_and_notes(page):
    old = row(page, "RTX 3090").locator("td", has_text="905").inner_text()
    assert all(text in old for text in ("from 2020-03-02", "Driver: 555", "old figure"))
    assert "from" not in row(page, "RTX 3090").locator("td", has_text="128").inner_text()
    assert "from 2020-01-15" in row(page, "Arc B580").locator("th").inner_text()
    assert "Measured on 2020-03-02" in page.locator(".cautions").inner_text()


def test_a_reason_has_code_for_its_backticks(page):
    assert row(page, "RX 7900 XTX").locator("td code").inner_text() == "make"


def test_a_day_is_that_day_in_every_zone(page, orch):
    assert page.locator("header time").inner_text() == "2020-03-03"
    assert "started 2020-03-03, " in orch("runs", "last").stdout
    rows = orch("export", "--format", "csv").stdout.splitlines()
    assert "2020-03-02T" in next(row for row in rows if ",905" in row)
    chart = drawn(page, "[data-chart=history]")
    assert chart.locator(".xtick").all_text_contents() == [f"Mar {day}2020" for day in (1, 2, 3)]


def test_the_history_opens_on_the_deepest_dip_and_keeps_its_colours(page):
    chart = drawn(page, "[data-chart=history]")

    def traces():
        return {trace["name"]: trace for trace in chart.evaluate("chart => chart.data")}

    assert page.input_value("#history-host") == "RX 7900 XTX"
    first = traces()
    assert first["Build (s)"]["hovertext"][1] == "Build (s)<br>2020-03-02<br>140 s<br>Driver: 6.2.0"
    assert first["no result"]["x"] == ["2020-03-03 00:00:00"]
    assert "failed in" in first["no result"]["hovertext"][0]
    for host in ("RTX 3090", "RTX 4090"):
        page.select_option("#history-host", host)
        assert traces()["Build (s)"]["marker"] == first["Build (s)"]["marker"]


def test_names_in_the_value_chart_lie_on_nothing(page):
    chart = drawn(page, "[data-chart=value]")
    boxes = "all => all.map(each => each.getBoundingClientRect().toJSON())"
    names, markers = (chart.locator(f".scatterlayer {x}").evaluate_all(boxes) for x in ("text", ".point"))
    assert len(names) == len(markers) == 4
    for a, b in [*itertools.combinations(names, 2), *itertools.product(names, markers)]:
        sides = (("left", "right"), ("top", "bottom"))
        assert min(min(a[end], b[end]) - max(a[start], b[start]) for start, end in sides) < 2
