"""Parameter values, durations and ${VARIABLES}, as typed in the inventory or on the command line."""

import math
import os
import re

from ..errors import BadInput
from ..records import Value

# `${VAR}` and awk's `{print $1}` belong to the shell.
PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][A-Za-z0-9_]*)\}")

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)?\.[0-9]+")
_EXPONENT = re.compile(r"-?[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]{1,2}")
_DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]+)\s*"
_SECONDS_IN = {
    word: seconds
    for seconds, words in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hour hours",
        86400: "d day days",
    }.items()
    for word in words.split()
}


def parse_value(word: str) -> Value:
    """Type a parameter's value. What a number would spell differently (010, 3.10) stays text."""
    if word in ("true", "false"):
        return word == "true"
    if _INTEGER.fullmatch(word):
        return int(word)
    if _DECIMAL.fullmatch(word) and (word.endswith(".0") or not word.endswith("0")) and len(word) < 18:
        return float(word)
    if _EXPONENT.fullmatch(word) and math.isfinite(number := float(word)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return word


def parse_duration(text: str) -> float:
    """Seconds in `90`, `90s`, `10m` or `1h30m`."""
    spelled = text.strip().lower()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", spelled):
        return float(spelled)
    parts = re.findall(_DURATION_PART, spelled) if re.fullmatch(f"(?:{_DURATION_PART})+", spelled) else []
    if not parts or any(unit not in _SECONDS_IN for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration. Write it like 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)


def expand_env(text: str) -> str:
    """Replace each ${NAME} by that variable of the environment."""

    def lookup(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise BadInput(f"The inventory uses ${{{match[1]}}}, which is not set. Export {match[1]}.")
        return os.environ[match[1]]

    return re.sub(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}", lookup, text)
