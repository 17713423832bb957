"""Turning values into text that is safe and easy to read."""

import calendar
import difflib
import math
import re
import time
from collections import Counter
from collections.abc import Collection, Iterable

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Without anything that a terminal would obey."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub("\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(clean(text).split())


def number(value: float) -> str:
    """Always four significant digits and never a suffix, for columns of scores: 4.200, 1,234,567."""
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.4g}"
    rounded = float(f"{value:.4g}")
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(rounded))))}f}"


def short_number(value: float, digits: int = 4) -> str:
    """For sentences and the report: 4.2, 12,345, 1.235 M. templates/report/text.js has a twin."""
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    for scale, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(value) >= scale:
            return f"{short_number(value / scale, digits)} {suffix}"
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.{digits}g}"


def amount(value: float, unit: str) -> str:
    return f"{short_number(value)} {unit}".rstrip()


def ratio(value: float) -> str:
    """A speed-up: 0.0512, 1.80, 12.3. templates/report/text.js has a twin."""
    return f"{value:.2f}" if 0.1 <= value < 10 else short_number(value, 3)


def percent(share: float) -> str:
    return f"{share * 100:.{1 if abs(share) < 0.1 else 0}f}\N{NO-BREAK SPACE}%"


def file_size(size: float) -> str:
    """Bytes of a file or a transfer, in decimal units."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.{1 if size < 10 * scale else 0}f} {unit}"
    return f"{size:.0f} bytes"


def memory_size(in_bytes: float) -> str:
    """Bytes, in the binary units that memory is sold in."""
    if in_bytes < 2**20:
        return f"{short_number(in_bytes)} B"
    return f"{in_bytes / 2**30:.1f} GiB" if in_bytes >= 2**30 else f"{in_bytes / 2**20:.0f} MiB"


def dollars(usd: float) -> str:
    """With fractions of a cent where they matter: $0.00312, $0.125, $1.20, $12.35, $2,000."""
    if usd >= 10:
        return f"${usd:,.2f}".removesuffix(".00") if usd >= 100 else f"${usd:.2f}"
    decimals = min(9, 2 - math.floor(math.log10(usd))) if 0 < usd < 0.1 else 3
    whole, _, fraction = f"{usd:.{decimals}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def duration(seconds: float) -> str:
    """In one unit, for estimates and waits: 45 s, 12 min, 1.5 h."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def exact_duration(seconds: float) -> str:
    """For measured times, which people compare: 31.2 ms, 4.25 s, 12 min 3 s."""
    if seconds < 59.95:
        return f"{short_number(seconds * 1000, 3)} ms" if seconds < 0.1 else f"{short_number(seconds, 3)} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def estimated_duration(seconds: float, low: float | None = None, high: float | None = None) -> str:
    """With its interval in the same unit: 12.1 min (11.8 to 12.4), 3.5 days."""
    fitting = ((2 * 86400, 86400, "days"), (5400, 3600, "h"), (90, 60, "min"))
    scale, unit = next(((scale, unit) for least, scale, unit in fitting if seconds >= least), (1, "s"))
    value, *ends = (short_number(each / scale, 3) for each in (seconds, low, high) if each is not None)
    return f"{value} {unit}" + (f" ({' to '.join(ends)})" if ends else "")


def day(epoch: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(epoch))


def moment(epoch: float) -> str:
    """In local time, for people."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch))


def wall_clock(epoch: float) -> int:
    """The seconds that give the local date and time when they are read as UTC."""
    return calendar.timegm(time.localtime(epoch))


def timestamp(epoch: float) -> str:
    """ISO 8601 in UTC, for programs."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch))


def listing(names: Iterable[str], most: int = 3) -> str:
    """Each name once, and only the first few of many: a and b; a, b, c and 4 more."""
    shown = list(dict.fromkeys(names))
    if len(shown) > most + 1:
        shown = [*shown[:most], f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def run_list(names: Collection[str]) -> str:
    """run 0001; runs 0001 and 0002."""
    return f"{'run' if len(names) == 1 else 'runs'} {listing(names, 10)}"


def tally(names: Iterable[str]) -> list[str]:
    """Equal names counted: 2 x A100, V100."""
    return [name if n == 1 else f"{n} x {name}" for name, n in Counter(names).items()]


def short_version(version: str) -> str:
    """The start of a hash, or all of a version that the user chose."""
    return version[:8] if re.fullmatch("(?=.*[a-f])[0-9a-f]{12}", version) else version


def commas(*parts: object) -> str:
    """The parts that are not empty, each once."""
    return ", ".join(dict.fromkeys(str(part) for part in parts if part))


def count(how_many: int, noun: str) -> str:
    return f"{how_many} {noun}{'' if how_many == 1 else 's'}"


def suggest(word: str, choices: Iterable[str], noun: str = "Valid") -> str:
    """The sentences that follow "unknown X": the nearest choice, if one is near, and the first few."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower, n=1)
    hint = f"Did you mean '{by_lower[nearest[0]]}'? " if nearest else ""
    names = list(by_lower.values())
    return f"{hint}{noun}: {', '.join(names[:30]) or 'none'}{', ...' if len(names) > 30 else '.'}"
