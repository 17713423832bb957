"""What a trial prints: a log of bounded size, and the last match of the metric's pattern."""

from __future__ import annotations

import re

_HEAD_BYTES = 8 << 10
_TAIL_BYTES = 56 << 10
_WINDOW_BYTES = 1 << 20
_OVERLAP_BYTES = 1 << 14


class Log:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        excess = len(self._kept) - _HEAD_BYTES - _TAIL_BYTES
        if excess > 0:
            del self._kept[_HEAD_BYTES : _HEAD_BYTES + excess]
            self._dropped += excess

    def text(self) -> str:
        gap = b"\n[... %d bytes left out ...]\n" % self._dropped if self._dropped else b""
        return (self._kept[:_HEAD_BYTES] + gap + self._kept[_HEAD_BYTES:]).decode(errors="replace")


class Scanner:
    """Searches one stream in windows that begin and end at line breaks, so that no number is cut."""

    def __init__(self, pattern: str | None) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE) if pattern else None
        self._window = bytearray()
        self._in_endless_line = False
        self._found: str | None = None

    def add(self, data: bytes) -> None:
        if not self._pattern:
            return
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if self._in_endless_line:
            _, newline, data = data.partition(b"\n")
            self._in_endless_line = not newline
        self._window += data
        if len(self._window) > _WINDOW_BYTES:
            end = self._window.rfind(b"\n") + 1
            self._search(self._window[:end])
            if len(self._window) - end > _WINDOW_BYTES // 2:
                self._window.clear()
                self._in_endless_line = True
            else:  # a pattern may span lines
                del self._window[: self._window.find(b"\n", max(0, end - _OVERLAP_BYTES)) + 1]

    def last_match(self) -> str | None:
        self._search(self._window)
        return self._found

    def _search(self, data: bytearray) -> None:
        if self._pattern:
            uncoloured = re.sub(r"\x1b\[[0-9;]*m", "", data.decode(errors="replace"))
            for match in self._pattern.finditer(uncoloured):
                self._found = _whole_number(match)


def _whole_number(match: re.Match[str]) -> str | None:
    """The group, with the rest of its number where the pattern ends inside one: `[0-9.]+` in 1.2e+06."""
    found, text = match.group(1), match.string
    start, end = match.span(1)
    if found and end == match.end():
        rest = r"\d*(?:[eE][-+]?\d+)?" if "." in found else r"(?:[.,]?\d)*(?:[eE][-+]?\d+)?"
        more = re.match(rest, text[end : end + 40])
        found += more.group() if more else ""
    if found and start == match.start():
        before = re.search(r"\d(?:[.,]?\d)*(?:[.,]|[eE][-+]?)?$", text[max(0, start - 40) : start])
        found = (before.group() if before else "") + found
    return found and found.rstrip(".")  # a sentence may end with it
