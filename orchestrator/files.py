"""The bytes of a user's file as text."""

import math
import re
from pathlib import Path
from typing import NamedTuple

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CODE_PAGES = ["cp1252", "cp1251", "cp932", "gb18030", "big5", "cp949"]


class Decoded(NamedTuple):
    text: str  # without a byte order mark, and with \n for every line end
    guess: str | None  # the code page, if it had to be guessed; the user must be told


def decode(data: bytes, encoding: str | None = None) -> Decoded:
    """Raises UnicodeError if the data is not text, and LookupError for an unknown `encoding`."""
    from charset_normalizer import from_bytes

    guess = None
    if not encoding:
        offered = _candidates(data)
        matches = from_bytes(data, cp_isolation=offered, threshold=math.inf, preemptive_behaviour=False)
        # A reading that is a chaos of NULs has taken UTF-16, or a binary file, byte by byte.
        ranked = [match.encoding for match in matches if match.chaos < 2 or "\0" not in str(match)]
        if not ranked:
            raise UnicodeError("no encoding fits")
        encoding = "utf_8" if "utf_8" in ranked else ranked[0]  # no file is valid UTF-8 by chance
        guess = None if encoding in _UNICODE else encoding
    return Decoded(re.sub(r"\r\n?", "\n", data.decode(encoding).removeprefix("\ufeff")), guess)


def _candidates(data: bytes) -> list[str]:
    """The encodings worth ranking. Offered all, the library reads a lone µs or °C in cp1252 as Chinese."""
    if b"\0" in data:
        return _UNICODE
    if not re.search(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]", data):  # lone accents, all in cp1252
        return ["utf_8", "cp1252"]
    if not re.search(rb"[\x80-\xff]{6}", data):  # a longer run is Cyrillic or Asian, never Polish or Czech
        return ["utf_8", "cp1250", *_CODE_PAGES]
    return ["utf_8", *_CODE_PAGES]


def read_secrets(path: Path) -> str:
    """A file of keys or passwords. Raises UnicodeError unless it is Unicode: a guess could change one."""
    decoded = decode(path.read_bytes())
    if decoded.guess:
        raise UnicodeError(f"it looks like {decoded.guess}")
    return decoded.text
