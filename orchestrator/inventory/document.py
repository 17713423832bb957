"""A YAML file as dicts, lists and text that remember their lines.

YAML's own guesses at types are never used: `010`, `no` and `3750` stay text until a field converts them.
"""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from ..errors import BadInput

MAX_BYTES = 1024 * 1024
MAX_VALUES = 500_000  # with every alias written out
MAX_DEPTH = 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Text(str):
    """A scalar as it was typed."""

    line: int
    quoted: bool

    @classmethod
    def at(cls, line: int, text: str, quoted: bool = False) -> Self:
        made = cls(text)
        made.line, made.quoted = line, quoted
        return made


class Mistake(Exception):
    """What is wrong on one line of the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line
        self.cause = cause


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(
            f"{path}: no such file. Write one with `orch init`, or name yours with --inventory."
        ) from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: larger than 1 MiB, the limit. Shorten it with ranges and `defaults`.")
    return parse(_decode(data))


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise Mistake(line, "this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str) -> Any:
    if pasted := re.search(r"^ *(?:[\w.-]+: ?)?\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        raise Mistake(
            line, "this line has a no-break space, as text from a web page may. Type its spaces again."
        )
    try:
        return _Builder(YAML(typ="base", pure=True).parse(text)).document()
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Mistake(line, f"control character {text[error.position]!r}. Remove it.") from None
    except MarkedYAMLError as error:
        raise _syntax_mistake(error, text.split("\n")) from None
    except (AssertionError, ValueError, OverflowError) as error:  # ruamel on "%YAML 1.9" or "\UFFFFFFFF"
        raise Mistake(1, f"not valid YAML: {error}.") from None


def _syntax_mistake(error: MarkedYAMLError, lines: list[str]) -> Mistake:
    """Explain a syntax error without quoting the line, which may hold a password."""
    line = min((error.problem_mark or error.context_mark).line + 1, len(lines))
    start = error.context_mark.line + 1 if error.context_mark else line
    context, typed = error.context or "", lines[line - 1]
    if "simple key" in context:
        return Mistake(start, "this line has no colon. Write `key: value`, with a space after the colon.")
    if "a quoted scalar" in context:
        return Mistake(start, "the quote that opens here is never closed.")
    if "double-quoted" in context:
        hint = "Use single quotes round text that holds a backslash."
    elif "\t" in typed:
        hint = "Use spaces, not tabs."
    elif "flow" in context:
        hint = f"Check the brackets from line {start} on; inside them, quote text that holds , [ ] {{ or }}."
    elif any(f": {sign}" in typed for sign in "{[@*%`!") or typed.lstrip()[:1] in ("@", "*", "!"):
        hint = "Put text that starts with one of { [ @ * ! % in quotes."
    else:
        hint = "Check the indentation here and just above, and quote any value that holds ': '."
    return Mistake(line, f"not valid YAML: {error.problem}. {hint}")


class _Builder:
    """Builds from the parser's events, so that a bomb is refused before it is expanded."""

    def __init__(self, stream: Iterator[Any]) -> None:
        self._events = stream
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its size and its height
        self._count = 0
        self._deepest = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if found is not None and value is not None:
                    raise Mistake(event.start_mark.line + 1, "a second document starts here. Remove the ---.")
                found = found if value is None else value
        return found

    def _value(self, event: Any, depth: int, is_key: bool = False) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise Mistake(
                    line, f"*{event.anchor} names no finished anchor above it. If it is a pattern, quote it."
                )
            value, size, height = self._anchors[event.anchor]
            self._grow(line, size, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise Mistake(line, "YAML tags are not supported. Put text that starts with ! in quotes.")
        count, deepest, self._deepest = self._count, self._deepest, 0
        self._grow(line, 1 + len(getattr(event, "value", "")) // 100, depth)
        if isinstance(event, events.ScalarEvent):
            value = _scalar(event, line, is_key)
        elif isinstance(event, events.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(events.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - count, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _grow(self, line: int, size: int, depth: int) -> None:
        self._count += size
        self._deepest = max(self._deepest, depth)
        if self._count > MAX_VALUES:
            raise Mistake(line, f"with its aliases written out, the file has over {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise Mistake(line, f"nested more than {MAX_DEPTH} levels deep.")

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, depth: int) -> dict[Text, Any]:
        mapping: dict[Text, Any] = {}
        lines: dict[str, int] = {}
        inherited: list[Any] = []
        for event in self._until(events.MappingEndEvent):
            line = event.start_mark.line + 1
            key = self._value(event, depth, is_key=True)
            if not isinstance(key, Text):
                raise Mistake(line, "a key must be text. Put one that starts with [ or { in quotes.")
            if key in lines:
                raise Mistake(line, defined_twice(key, lines[key], line))
            lines[key] = line
            value = self._value(next(self._events), depth)
            if key == "<<" and not key.quoted:
                inherited = value if isinstance(value, list) else [value]
                if not all(isinstance(parent, dict) for parent in inherited):
                    raise Mistake(line, "<< takes an alias of a mapping, or a list of them.")
            else:
                mapping[key] = value
        for parent in inherited:
            for key, value in parent.items():
                mapping.setdefault(key, value)
        return mapping


def _scalar(event: Any, line: int, is_key: bool) -> Text | None:
    quoted = bool(event.style or event.tag)
    if not (quoted or is_key) and event.value in ("", "~", "null", "Null", "NULL"):
        return None
    try:  # JSON writers spell an emoji as two \u escapes
        text = event.value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise Mistake(line, "a \\u escape here is half of a character.") from None
    if "\0" in text:
        raise Mistake(line, "text cannot hold a NUL character.")
    return Text.at(line, text, quoted)


def defined_twice(name: str, first: int, second: int) -> str:
    return f"{name!r} is defined twice, on line {first} and line {second}. Rename or remove one."
