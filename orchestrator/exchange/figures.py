"""What people write in a cell: numbers, durations and units. What could mean two things is refused."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

NOT_RUN = frozenset({"", "x", "-", "--", "---", "\u2013", "\u2014", "\u00d7", "n/a", "na", "not run"})

_SECONDS_IN = {"ns": "1e-9", "us": "1e-6", "ms": "1e-3", "s": "1", "min": "60", "h": "3600"}
_TIME_UNITS = {
    "ns": "ns",
    "us": "us|\u00b5s|\u03bcs",
    "ms": "ms|msec|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
}
_CLOCK_UNITS = {"m:s": r"m+:s+(\.[s0]+)?|min(utes)?:sec(onds)?", "h:m": "h+:m+|hours:minutes"}
_FLOPS = re.compile(r"([kmgtp]?)flop(?:s|/s|s/s)?", re.I)
_RATE = re.compile(r"[^\W\d][\w ]*(?:/| per )(?:s|sec|second|min|minute|h|hour)|fps|iops|qps|[kmg]bps", re.I)
_PACE = re.compile(r"(?:s|sec|seconds|ms|min|h)(?:/| per )[a-z]+", re.I)
_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]\d(?:[.,]\d+)?)", re.A)
_SPELLED = re.compile(r"(?:(\d+) ?h ?)?(?:(\d+) ?m(?:in)? ?)?(?:(\d+(?:[.,]\d+)?) ?s(?:ec)?)?", re.A)
_NUMBER = re.compile(r"(-?)\+?(\.?[0-9](?:[0-9.,' ]*[0-9])?)((?:e[+-]?[0-9]{1,3})?) ?(.*)", re.I)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WRITTEN_WITH = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+)(?:\.\d+)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}


class Unreadable(ValueError):
    """A cell cannot be read. The message continues a sentence that starts with the cell's text."""


@dataclass(frozen=True)
class Notation:
    """How a table writes numbers and times, as far as its unambiguous cells or an option tell."""

    decimal: str | None = None
    decimal_is_given: bool = False
    point_is_likely: bool = False  # commas separate the fields, so 1.234 is a little over one
    clock_is_minutes: bool = False


def known_unit(text: str) -> str | None:
    """Our spelling of a unit of time or speed, or None for any other text."""
    for name, spellings in (_TIME_UNITS | _CLOCK_UNITS).items():
        if re.fullmatch(spellings, text, re.I):
            return name
    if flops := _FLOPS.fullmatch(text):
        return f"{flops[1].upper()}FLOPS"
    return text if _RATE.fullmatch(text) or _PACE.fullmatch(text) else None


def unit_in_heading(heading: str) -> str | None:
    bracketed = re.findall(r"[(\[]\s*(?:in )?([^)\]]+?)\s*[)\]]", heading)
    ending = re.findall(r"(?:,| in) (\S+)$", heading) + re.findall(r"\S*flop\S*$|\S+/s$", heading, re.I)
    # Not s or min, which also end "yolo s" and "latency_min".
    ending += re.findall(r"[ _]([mun]s|m?secs?|(?:milli)?seconds|minutes|hours)$", heading, re.I)
    return next(filter(None, (known_unit(text.rstrip(".")) for text in [*bracketed, *ending, heading])), None)


def is_time(unit: str) -> bool:
    return unit in _TIME_UNITS


def higher_is_better(unit: str) -> bool | None:
    if is_time(unit) or unit in _CLOCK_UNITS or _PACE.fullmatch(unit):
        return False
    return True if known_unit(unit) else None


def in_seconds(value: Decimal, unit: str) -> Decimal:
    return value * Decimal(_SECONDS_IN[unit])


def is_figure(text: str, unit: str | None = None) -> bool:
    if _CLOCK.fullmatch(text) or _spelled_duration(text):
        return True
    number = _NUMBER.fullmatch(text)
    return bool(number and (number[4] in ("", unit) or known_unit(number[4])))


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark, if all the unambiguous cells use the same one."""
    seen = set()
    for text in filter(is_figure, texts):
        digits = number[2] if (number := _NUMBER.fullmatch(text)) and ":" not in text else ""
        if len(fits := _marks_that_fit(digits)) == 1:
            seen.update(fits)
    return seen.pop() if len(seen) == 1 else None


def clocks_are_minutes(texts: Iterable[str]) -> bool:
    """Whether 1:26 is minutes:seconds here: some time has a fraction, or all start with 0:."""
    clocks = [clock for text in texts if (clock := _CLOCK.fullmatch(text))]
    if any(clock[1] is None and len(clock[3]) > 2 for clock in clocks):
        return True
    return all(clock[1] is None and int(clock[2]) == 0 for clock in clocks)


def clock_fields(text: str) -> int:
    return text.count(":") + 1 if _CLOCK.fullmatch(text) else 0


def read(text: str, unit: str | None, notation: Notation) -> tuple[Decimal, str]:
    """A cell's value and unit; `unit` is the column's, for cells that name none."""
    if not is_figure(text, unit):
        raise Unreadable("is not a number or a duration. Correct it, or write x if it was not run.")
    value, unit = _read(text, unit, notation)
    if not 0 < float(value) < math.inf:
        raise Unreadable("is not a score above zero. Correct it, or write x if it was not run.")
    return value, unit


def _read(text: str, unit: str | None, notation: Notation) -> tuple[Decimal, str]:
    if clock := _CLOCK.fullmatch(text):
        seconds = _sum_seconds(*clock.groups())
        if clock[1] is not None:
            return seconds, "s"
        if unit in ("h", "h:m") and len(clock[3]) == 2:
            return seconds * 60, "s"
        if len(clock[3]) > 2 or unit in ("s", "min", "m:s") or notation.clock_is_minutes:
            return seconds, "s"
        raise Unreadable("could be minutes:seconds or hours:minutes. Add --unit m:s or --unit h:m.")
    if spelled := _spelled_duration(text):
        return _sum_seconds(*spelled.groups()), "s"
    number = _NUMBER.fullmatch(text)
    assert number
    sign, digits, exponent, own_unit = number.groups()
    mark = _mark_for(digits, bool(exponent), notation)
    value = Decimal(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
    unit = known_unit(own_unit) or unit
    if unit in _CLOCK_UNITS:
        raise Unreadable(f"is not written as {unit}. Give it a unit of its own, as in '26 s'.")
    if unit is None:
        raise Unreadable(
            "has no unit. Give one with --unit or in the heading, as in 'BERT (s)'; "
            "if this column is no score, pick the one that is with --workload NAME --value COLUMN."
        )
    return value, unit


def _mark_for(digits: str, has_exponent: bool, notation: Notation) -> str:
    fits = _marks_that_fit(digits)
    if notation.decimal in fits and not has_exponent:
        return str(notation.decimal)
    if not fits or (notation.decimal_is_given and notation.decimal not in fits):
        raise Unreadable("has its separators in odd places. Write it plainly, as in 1234.5.")
    if not _EITHER_WAY.fullmatch(digits):
        return fits[0]
    if has_exponent or (notation.point_is_likely and "." in digits):
        return digits[-4]
    as_whole, as_fraction = digits[:-4] + digits[-3:], float(digits.replace(",", "."))
    raise Unreadable(f"could be {as_whole} or {as_fraction}. Add --decimal point or --decimal comma.")


def _marks_that_fit(digits: str) -> list[str]:
    return [mark for mark, form in _WRITTEN_WITH.items() if form.fullmatch(digits)]


def _spelled_duration(text: str) -> re.Match[str] | None:
    """Match a duration of several parts, such as 1m26s. One part alone is a number with a unit."""
    match = _SPELLED.fullmatch(text)
    return match if match and sum(part is not None for part in match.groups()) > 1 else None


def _sum_seconds(hours: str | None, minutes: str | None, seconds: str | None) -> Decimal:
    return (
        Decimal(hours or 0) * 3600 + Decimal(minutes or 0) * 60 + Decimal((seconds or "0").replace(",", "."))
    )
