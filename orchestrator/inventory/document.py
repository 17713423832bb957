"""A YAML file as dicts, lists and text that remember their lines.

YAML's own guesses at types are never used: `010`, `no` and `3750` stay text until a field converts them.
"""

import re
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.composer import ComposerError, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from .. import files
from ..errors import BadInput

MAX_BYTES = 1024 * 1024
MAX_VALUES = 500_000  # with every alias written out
MAX_DEPTH = 20

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep."
_BAD_ALIAS = "an alias here names no finished anchor above it. If it is a pattern, quote it."
_NULL, _STRING = "tag:yaml.org,2002:null", "tag:yaml.org,2002:str"
_LONE_TAG = re.compile(r"(&\S+\s+)?!!?(\s|$)")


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
    """The file's one document: dicts and lists of `Text` and None."""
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
    try:
        decoded = files.decode(data)
    except UnicodeError:
        raise Mistake(1, "this is not text. Save the file as UTF-8.") from None
    if decoded.guess:  # YAML is Unicode, and a wrong guess would change a command or a password
        before = data.decode(errors="replace").partition("\ufffd")[0]
        cause = f"this is not UTF-8 or UTF-16 text; it looks like {decoded.guess}. Save the file as UTF-8."
        raise Mistake(before.count("\n") + 1, cause)
    return _parse(decoded.text)


def _parse(text: str) -> Any:
    if pasted := re.search(r"^ *(?:[\w.-]+: ?)?\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        raise Mistake(
            line, "this line has a no-break space, as text from a web page may. Type its spaces again."
        )
    yaml = YAML(typ="base", pure=True)
    yaml.max_depth = MAX_DEPTH + 1
    yaml.composer.warn_double_anchors = False  # YAML allows them
    try:
        roots = [root for root in yaml.compose_all(text) if root.tag != _NULL]
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Mistake(line, f"control character {text[error.position]!r}. Remove it.") from None
    except MarkedYAMLError as error:
        raise _syntax_mistake(error, text.split("\n")) from None
    except (AssertionError, ValueError, OverflowError) as error:  # ruamel on "%YAML 1.9" or "\UFFFFFFFF"
        raise Mistake(1, f"not valid YAML: {error}.") from None
    if len(roots) > 1:
        raise Mistake(roots[0].end_mark.line + 1, "a second document follows here. Remove the ---.")
    return _Converter(text).value(roots[0], (), 1) if roots else None


def _syntax_mistake(error: MarkedYAMLError, lines: list[str]) -> Mistake:
    """Explain a syntax error without quoting the line, which may hold a password."""
    line = min((error.problem_mark or error.context_mark).line + 1, len(lines))
    start = error.context_mark.line + 1 if error.context_mark else line
    context, typed = error.context or "", lines[line - 1]
    if isinstance(error, MaxDepthExceededError):
        return Mistake(line, _TOO_DEEP)
    if isinstance(error, ComposerError):
        return Mistake(line, _BAD_ALIAS)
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


class _Converter:
    """Turns ruamel's nodes into values, and counts them, since each alias repeats all of its anchor."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._count = 0

    def value(self, node: Node, parents: tuple[Node, ...], used_on: int, is_key: bool = False) -> Any:
        """`used_on` is the line that led to `node`, which lies further down if it holds an alias."""
        line = _line(node)
        used_on = max(used_on, line)
        self._count += 1 + len(node.value) // 100
        if self._count > MAX_VALUES:
            raise Mistake(used_on, f"with its aliases written out, the file has over {MAX_VALUES:,} values.")
        if node in parents or len(parents) > MAX_DEPTH:
            raise Mistake(used_on, _BAD_ALIAS if node in parents else _TOO_DEEP)
        # ruamel drops a lone "!", which would turn the pattern `! gpu-03` into its opposite.
        lone_tag = _LONE_TAG.match(self._text, node.start_mark.index, node.end_mark.index)
        if lone_tag or (node.ctag.handle and node.tag != _STRING):
            raise Mistake(line, "YAML tags are not supported. Put text that starts with ! in quotes.")
        if isinstance(node, ScalarNode):
            return None if node.tag == _NULL and not is_key else _scalar(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, (*parents, node), used_on)
        return [self.value(item, (*parents, node), used_on) for item in node.value]

    def _mapping(self, node: MappingNode, parents: tuple[Node, ...], used_on: int) -> dict[Text, Any]:
        mapping: dict[Text, Any] = {}
        lines: dict[str, int] = {}
        inherited: list[Any] = []
        for key_node, value_node in node.value:
            key, line = self.value(key_node, parents, used_on, is_key=True), _line(key_node)
            if not isinstance(key, Text):
                raise Mistake(line, "a key must be text. Put one that starts with [ or { in quotes.")
            if key in lines:
                raise Mistake(line, defined_twice(key, lines[key], line))
            lines[key] = line
            value = self.value(value_node, parents, max(used_on, line))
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


def _line(node: Node) -> int:
    return node.start_mark.line + 1


def _scalar(node: ScalarNode) -> Text:
    try:  # JSON writers spell an emoji as two \u escapes
        text = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise Mistake(_line(node), "a \\u escape here is half of a character.") from None
    if "\0" in text:
        raise Mistake(_line(node), "text cannot hold a NUL character.")
    return Text.at(_line(node), text, quoted=bool(node.style or node.ctag.handle))


def defined_twice(name: str, first: int, second: int) -> str:
    return f"{name!r} is defined twice, on line {first} and line {second}. Rename or remove one."
