"""The dates in a table's column."""

import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

_CLOCK = re.compile(
    r"(?:,? |T)(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?)"
    r"(?: ?(?P<half>[AP])M)?(?: ?(?P<zone>Z|UTC|GMT|[-+][0-9]{2}:?[0-9]{2}))?$",
    re.I,
)
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{4}|[0-9]{2})")
_FORMATS = [
    "%Y %m %d",
    "%Y%m%d",
    *(
        form.replace("M", month)
        for form in ("%d M %Y", "M %d %Y", "%d M %y", "M %Y")
        for month in ("%b", "%B")
    ),
]


class Date(NamedTuple):
    epoch: float
    stamp: str  # 20260301, 20260301T120901 or 20260301T120901Z


class Ambiguous(ValueError):
    """The day and the month could be either way round."""


def is_date(text: str) -> bool:
    return bool(read(text, "dmy") or read(text, "mdy"))


def order_of(texts: Iterable[str]) -> str | None:
    """dmy or mdy, if the dates that end in their year agree on one."""
    seen = set()
    for text in texts:
        if parts := _YEAR_LAST.match(text):
            if int(parts[3]) > 12:
                seen.add("mdy")
            elif int(parts[1]) > 12 or parts[2] == ".":
                seen.add("dmy")
    return seen.pop() if len(seen) == 1 else None


def read(text: str, order: str | None) -> Date | None:
    """None if it is no date. A time without a zone is local."""
    if re.fullmatch(r"1[0-9]{9}(\.[0-9]+)?", text):
        return Date(int(text[:10]), f"{datetime.fromtimestamp(int(text[:10]), UTC):%Y%m%dT%H%M%S}Z")
    clock = _CLOCK.search(text)
    try:
        day = _day(text[: clock.start()] if clock else text, order)
        at = _time(clock) if clock else time()
    except Ambiguous:
        raise
    except ValueError:
        return None
    if not 1971 <= day.year < 2200:
        return None
    if at == time():  # as a spreadsheet shows a day
        # Its noon, or the nearest time that is on that day in UTC too, which exports use.
        start, noon = day.replace(tzinfo=UTC).timestamp(), day.replace(hour=12).timestamp()
        return Date(min(max(noon, start), start + 86399), f"{day:%Y%m%d}")
    moment = datetime.combine(day, at.replace(microsecond=0))
    stamp = f"{moment.astimezone(UTC):%Y%m%dT%H%M%S}Z" if at.tzinfo else f"{moment:%Y%m%dT%H%M%S}"
    return Date(moment.timestamp(), stamp)


def _day(text: str, order: str | None) -> datetime:
    if parts := _YEAR_LAST.fullmatch(text):
        first, _, second, year = parts.groups()
        if not order and int(first) != int(second):
            raise Ambiguous(text)
        day, month = (second, first) if order == "mdy" else (first, second)
        return datetime.strptime(f"{day} {month} {year}", "%d %m %Y" if year[2:] else "%d %m %y")
    if re.fullmatch("[345][0-9]{4}", text):  # a spreadsheet's count of days, from 1982 to 2064
        return datetime(1899, 12, 30) + timedelta(int(text))
    if month_only := re.fullmatch("([0-9]{4})-([0-9]{2})", text):
        return datetime(int(month_only[1]), int(month_only[2]), 1)
    words = " ".join(re.findall(r"[^-/., ]+", re.sub(r"(?<=[0-9])(st|nd|rd|th)\b|(?<=Sep)t\b", "", text)))
    if len(text) >= 8 and not re.fullmatch("[0-9]+ [0-9]+", words):
        for form in _FORMATS:
            with contextlib.suppress(ValueError):
                return datetime.strptime(words, form)
    raise ValueError(text)


def _time(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] in "Pp" else 0)
    zone = "Z" if (clock["zone"] or "").isalpha() else clock["zone"] or ""
    return time.fromisoformat(f"{hour:02}{clock['rest']}{zone}")
