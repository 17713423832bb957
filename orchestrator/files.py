"""The bytes of a user's file as text."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CODE_PAGES = ["cp1252", "cp1250", "cp1251", "cp932", "gb18030", "big5", "cp949"]
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]")


@dataclass(frozen=True)
class Decoded:
    text: str  # without a byte order mark, and with \n for every line end
    guess: str | None  # the code page, if it had to be guessed; the user must be told


def decode(data: bytes, encoding: str | None = None) -> Decoded:
    """Raises UnicodeError if the data is not text, and LookupError for an unknown `encoding`."""
    from charset_normalizer import from_bytes

    guess = None
    if not encoding:
        # Offered every code page, the library reads a lone µs or °C as Chinese, and ñ as Polish.
        offered = _UNICODE + (_CODE_PAGES if _NOT_WESTERN.search(data) else ["cp1252"])
        matches = from_bytes(data, cp_isolation=offered, threshold=math.inf, preemptive_behaviour=False)
        # A reading that is a chaos of NULs has taken UTF-16, or a binary file, byte by byte.
        texts = {match.encoding: str(match) for match in matches if match.chaos < 2 or "\0" not in str(match)}
        if not texts:
            raise UnicodeError("no encoding fits")
        # The library's best, but no file is UTF-8 by chance, and bytes paired by mistake leave no ASCII.
        encoding = min(texts, key=lambda name: (name != "utf_8", not re.search("[ -~]", texts[name])))
        guess = None if encoding in _UNICODE else encoding
    return Decoded(re.sub(r"\r\n?", "\n", data.decode(encoding).removeprefix("\ufeff")), guess)


def read_secrets(path: Path) -> str:
    """A file of keys or passwords. Raises UnicodeError unless it is Unicode: a guess could change one."""
    decoded = decode(path.read_bytes())
    if decoded.guess:
        raise UnicodeError(f"it looks like {decoded.guess}")
    return decoded.text
