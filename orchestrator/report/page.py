"""Puts the view models, the scripts and the chart library into one HTML text."""

import base64
import gzip
import json
import time
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from .. import text
from ..paths import TEMPLATES
from ..records import Cell, Json, format_params
from . import baselines, detail, hardware, history, ranking, summary, sweeps, timeline, value, wording
from .matrix import Matrix
from .privacy import Scrubber
from .wording import rounded

if TYPE_CHECKING:
    from ..health.check import Finding

FOLDER = TEMPLATES / "report"
STYLES = ("theme.css", "page.css", "tables.css", "print.css")
SCRIPTS = ("text.js", "plot.js", "charts.js", "timeline.js", "table.js", "detail.js", "main.js")
FILTERS = {
    "number": text.short_number,
    "times": wording.times,
    "percent": text.percent,
    "duration": text.exact_duration,
    "size": text.memory_size,
    "dollars": text.dollars,
    "day": text.day,
    "moment": text.moment,
    "listing": text.listing,
    "of": text.count,
    "params": format_params,
}


def render(
    matrix: Matrix,
    cells: list[Cell],
    findings: "list[Finding] | None",
    unchecked: list[str],
    baseline: str | None,
    scope: str,
    scrubber: Scrubber,
) -> str:
    view: Json = {"matrix": matrix, "scope": scope, "made": time.time(), "styles": _files(STYLES)}
    if not matrix.entries:
        return _environment(scrubber).get_template("empty.html").render(view)
    target = baselines.resolve_target(matrix, baseline)
    rankings = [ranking.rank(column) for column in matrix.columns]
    fullest_first = sorted(matrix.columns, key=lambda column: -len(column.scored))
    bargains = [group for column in fullest_first for group in value.bargains(column)]
    curves, past = sweeps.find(matrix), history.Past(matrix)
    swept = {point.entry.column for sweep in curves for point in sweep.points}
    runs = {cell.run.id: cell.run for cell in cells}.values()
    troubled = [finding.host for finding in findings or []]
    view |= {
        "runs": list(runs),
        "bills": [run for run in runs if run.bill_usd is not None],
        "fastest": summary.fastest(matrix, rankings),
        "best_value": summary.best_value(bargains),
        "cautions": summary.cautions(matrix),
        "tables": [(table, baselines.choices(table, target)) for table in matrix.tables],
        "leaders": {s.entry for r in rankings if len(r.leaders) < len(r.standings) for s in r.leaders},
        "rankings": [r for r in rankings if len(r.standings) > (1 if r.column in swept else 0)],
        "sweeps": curves,
        "bargains": bargains,
        "changes": history.changes(matrix),
        "history": past.lines(),
        "findings": findings,
        "unchecked": unchecked,
        "heat_map": None if findings is None else past.heat_map(troubled),
        "specs": hardware.compare(matrix),
    }
    content = scrubber.data(_data(view, scrubber))
    # Nearly all numbers, so it scrubs its few names itself.
    content["timeline"] = [timeline.of(entry, len(matrix.entries), scrubber.text) for entry in matrix.entries]
    content["panels"] = timeline.panels()
    data = json.dumps(content, separators=(",", ":"), allow_nan=False)
    packed = {"data": _pack(data.encode()), "library": _pack(_chart_library()), "scripts": _files(SCRIPTS)}
    return _environment(scrubber).get_template("index.html").render(view | packed)


def _data(view: Json, scrubber: Scrubber) -> Json:
    """What the scripts need. Rows, columns and entries are found by their ids."""
    matrix: Matrix = view["matrix"]
    return {
        "rows": [{"name": row.name, "host": row.host, "hardware": row.hardware} for row in matrix.rows],
        "columns": [
            {"title": c.title, "metric": c.metric, "unit": c.unit, "higher": c.higher_is_better}
            for c in matrix.columns
        ],
        "entries": [
            {
                "row": entry.row.id,
                "column": entry.column.id,
                "value": rounded(entry.result.value, 9),
                "low": rounded(entry.result.ci_low, 5),
                "high": rounded(entry.result.ci_high, 5),
                "throttled": ("throttled", "bad") in entry.badges,
                **({"outdated": True} if entry.outdated else {}),
                **({"hardware": entry.hardware} if entry.hardware != entry.row.hardware else {}),
                **detail.of(entry, scrubber),
            }
            for entry in matrix.entries
        ],
        "baselines": [
            [[entry.id for entry in option.entries.values()] for option in choices.options]
            for _, choices in view["tables"]
        ],
        "ranking": [item.chart() for item in view["rankings"]],
        "sweep": [item.chart() for item in view["sweeps"]],
        "value": [item.chart() for item in view["bargains"]],
        "history": list(view["history"].values()),
        "fleet": [view["heat_map"]],
    }


def _environment(scrubber: Scrubber) -> jinja2.Environment:
    def finalize(shown: Any) -> Any:
        if shown is None:
            return ""
        return shown if isinstance(shown, Markup | int) else scrubber.text(str(shown))

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        autoescape=True,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= FILTERS
    return environment


def _files(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((FOLDER / name).read_text(encoding="utf-8") for name in names))


def _chart_library() -> bytes:
    """Found without importing plotly, which takes a while."""
    package = metadata.distribution("plotly")
    return Path(str(package.locate_file("plotly/package_data/plotly.min.js"))).read_bytes()


def _pack(content: bytes) -> Markup:
    """Base64 is a third of the size after gzip, and nothing in it can end its <script> element."""
    return Markup(base64.b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode())
