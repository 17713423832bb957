"""The runs that hold an imported table's figures. Their uid tells them, and the date that the table gave."""

import calendar
import re

from ..records import Cell, Run
from ..text import moment, wall_clock

NOT_RUN = "not run"  # the reason of a cell that the table left empty
_TABLE = "import-"
_DATED = re.compile(f"{_TABLE}on-([0-9TZ]+)-")
_ZONELESS = re.compile(r"([12]\d{3})(0[1-9]|1[012])(\d\d)(?:T(\d\d)(\d\d)(\d\d))?")


def uid(digest: str, stamp: str | None) -> str:
    return f"{_TABLE}on-{stamp}-{digest}" if stamp else _TABLE + digest


def is_table(run: Run) -> bool:
    return run.uid.startswith(_TABLE)


def stamp_of(run: Run) -> str | None:
    """The date as its table gave it, which is the same in every time zone. None if it gave none."""
    return dated[1] if (dated := _DATED.match(run.uid)) else None


def newest_price(history: list[Cell], kind: str) -> float | None:
    """The last `usd` or `usd_per_hour` that a machine's rows give. They come oldest first."""
    return next(filter(None, (getattr(cell.machine, kind) for cell in reversed(history))), None)


def when(run: Run) -> str:
    """A run's start, for people. A table's day, or its time without a zone, is the same in every zone."""
    if not (stamp := stamp_of(run)) or not (parts := _ZONELESS.fullmatch(stamp)):
        return moment(run.started)
    return parts.expand(r"\1-\2-\3 \4:\5" if parts[4] else r"\1-\2-\3")


def day_of(run: Run) -> str:
    return when(run)[:10]


def clock_of(run: Run) -> int:
    """What `when` shows, to the second, counted as if it were in UTC. For a chart, which has no zones."""
    parts = _ZONELESS.fullmatch(stamp_of(run) or "")
    return calendar.timegm(tuple(map(int, parts.groups(0)))) if parts else wall_clock(run.started)
