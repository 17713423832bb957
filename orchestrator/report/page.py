"""Puts the view models, the scripts and the chart library into one HTML text."""

import base64
import gzip
import json
import re
import time
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from .. import text
from ..analysis import table_runs
from ..paths import TEMPLATES
from ..records import Json, format_params
from . import detail, timeline, wording
from .matrix import Matrix
from .privacy import Scrubber
from .sections import SECTIONS
from .sections.section import Contents, Section

FOLDER = TEMPLATES / "report"
STYLES = (
    "theme.css",
    "page.css",
    "tables.css",
    "summary.css",
    "sweeps.css",
    "why.css",
    "phone.css",
    "print.css",
)
SCRIPTS = (
    "text.js",
    "plot.js",
    "grid.js",
    "timeline.js",
    "why.js",
    "detail.js",
    "dialog.js",
    "patterns.js",
    "filter.js",
    "fit.js",
    "ranking.js",
)
FILTERS = {
    "number": text.short_number,
    "scaled_as": wording.scaled_as,
    "times": wording.times,
    "margin": wording.margin,
    "meaning": wording.meaning,
    "percent": text.percent,
    "duration": text.exact_duration,
    "size": text.memory_size,
    "dollars": text.dollars,
    "day": text.day,
    "moment": text.moment,
    "run_day": table_runs.day_of,
    "run_moment": table_runs.when,
    "wall_clock": text.wall_clock,
    "listing": text.listing,
    "of": text.count,
    "params": format_params,
}


def render(contents: Contents, scrubber: Scrubber, is_anonymous: bool) -> str:
    page = {**vars(contents), "made": time.time(), "styles": _files(STYLES), "is_anonymous": is_anonymous}
    if not contents.matrix.entries:
        return environment(scrubber).get_template("empty.html").render(page)
    sections = [contents.section(kind) for kind in SECTIONS]
    data = json.dumps(_data(contents.matrix, sections, scrubber), separators=(",", ":"), allow_nan=False)
    own_scripts = [name for s in sections if (FOLDER / (name := f"sections/{s.name}.js")).exists()]
    page |= {
        "sections": [section for section in sections if not section.is_empty],
        "data": _pack(data.encode()),
        "library": _chart_library(),
        "scripts": _files([*SCRIPTS, *own_scripts, "main.js"]),
    }
    return environment(scrubber).get_template("index.html").render(page)


def _data(matrix: Matrix, sections: list[Section], scrubber: Scrubber) -> Json:
    """What the scripts need. Rows, columns and entries are found by their ids."""
    data: Json = {
        "rows": [
            {"name": row.name, "host": row.host, "hardware": row.hardware, "tags": row.tags}
            for row in matrix.rows
        ],
        "columns": [
            {"title": c.title, "metric": c.metric, "unit": c.unit, "higher": c.higher_is_better}
            for c in matrix.columns
        ],
        "metrics": [{"name": name, "unit": unit, "higher": higher} for name, unit, higher in matrix.metrics],
        "entries": [detail.of(entry, matrix.metrics, scrubber) for entry in matrix.entries],
        **{name: value for section in sections for name, value in section.data().items()},
    }
    # Timelines are nearly all numbers, so they scrub their few names themselves.
    timelines = [timeline.of(entry, len(matrix.entries), scrubber.text) for entry in matrix.entries]
    return scrubber.data(data) | {"timeline": timelines, "panels": timeline.panels()}


def environment(scrubber: Scrubber) -> jinja2.Environment:
    def finalize(shown: Any) -> Any:
        if shown is None:
            return ""
        return shown if isinstance(shown, Markup | int) else scrubber.text(str(shown))

    def with_code(sentence: str) -> Markup:
        """What is in backticks becomes code. why.js has a twin."""
        return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(scrubber.text(sentence)))))

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER),
        autoescape=True,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= FILTERS | {"with_code": with_code}
    return templates


def _files(names: Iterable[str]) -> Markup:
    return Markup("\n".join((FOLDER / name).read_text(encoding="utf-8") for name in names))


@cache
def _chart_library() -> Markup:
    """plotly.js, found without importing plotly, which takes a while."""
    package = metadata.distribution("plotly")
    return _pack(Path(str(package.locate_file("plotly/package_data/plotly.min.js"))).read_bytes())


def _pack(content: bytes) -> Markup:
    """Gzip in base64: a third of the size, and nothing in it can end its <script> element."""
    return Markup(base64.b64encode(gzip.compress(content, compresslevel=4, mtime=0)).decode())
