"""Numbers, dates and lists as a reader wants to see them."""

import re
import time
from collections.abc import Sequence
from typing import TypeGuard

SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}


def is_number(value: object) -> TypeGuard[float]:
    """Details come from any workload, so nothing in them is known to be a number."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def rounded(value: float | None, digits: int = 3) -> float | None:
    """To significant digits, which keeps the embedded data short."""
    return float(f"{value:.{digits}g}") if is_number(value) else None


def number(value: float, digits: int = 4) -> str:
    """975.2, 86.96, 4.2, 12,345, 1.235 M."""
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(value) >= size:
            return f"{value / size:.{digits}g} {suffix}"
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.{digits}g}"


def amount(value: float, unit: str) -> str:
    return f"{number(value)} {unit}".rstrip()


def times(ratio: float) -> str:
    return (f"{ratio:.2f}" if 0.1 <= ratio < 10 else number(ratio, 3)) + "\N{MULTIPLICATION SIGN}"


def percent(share: float) -> str:
    return f"{share * 100:.{1 if abs(share) < 0.1 else 0}f}\N{NO-BREAK SPACE}%"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{number(seconds * 1000, 3)} ms" if seconds < 0.1 else f"{number(seconds, 3)} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def size(count: float) -> str:
    if count < 2**20:
        return f"{number(count)} B"
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def dollars(usd: float) -> str:
    if usd >= 100:
        return f"${usd:,.0f}"
    return f"${usd:.2f}" if round(usd, 2) == usd or usd >= 1 else f"${number(usd, 3)}"


def day(epoch: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(epoch))


def moment(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch))


def listing(names: Sequence[str], most: int = 3) -> str:
    """a; a and b; a, b, c and 4 more."""
    names = list(dict.fromkeys(names))
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def sentence(text: str | None) -> str:
    """The first line of a message, with a full stop."""
    line = (text or "").strip().partition("\n")[0]
    return line if not line or line[-1] in ".!?" else line + "."


def natural(text: str | None) -> list[str | int]:
    """A sort key that puts gpu-2 before gpu-10."""
    return [
        int(part) if i % 2 else part.casefold()
        for i, part in enumerate(re.split(r"([0-9]{1,18})", text or ""))
    ]
