"""Turning values into text that is safe and easy to read."""

import difflib
import math
import re
from collections.abc import Iterable

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """Without anything that a terminal would obey."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL.sub("\ufffd", text)


def number(value: float) -> str:
    """Four significant digits, with thousands separators."""
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value:.4g}"
    rounded = float(f"{value:.4g}")
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(rounded))))}f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def size_text(size: float) -> str:
    """Bytes, in decimal units."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.{1 if size < 10 * scale else 0}f} {unit}"
    return f"{size:.0f} bytes"


def count(amount: int, noun: str) -> str:
    return f"{amount} {noun}{'' if amount == 1 else 's'}"


def suggest(word: str, choices: Iterable[str], noun: str = "Valid") -> str:
    """The sentences that follow "unknown X": the nearest choice, if one is near, and the first few."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower, n=1)
    hint = f"Did you mean '{by_lower[nearest[0]]}'? " if nearest else ""
    names = list(by_lower.values())
    return f"{hint}{noun}: {', '.join(names[:30]) or 'none'}{', ...' if len(names) > 30 else '.'}"
