"""A workload's command as a process. Parameter values travel as data, never as shell text."""

import re
import shlex

from ..inventory.values import PLACEHOLDER
from ..records import Params, format_value

_SHELL = re.compile(r"(.*/)?(ba|da|k|z)?sh")
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?\[~#!\n\\]|^\s*(\w+=|(\.|cd|exec|exit|eval|set|ulimit|time)\s)")


def compile_command(command: str, params: Params) -> tuple[list[str], dict[str, str]]:
    """A command's argv, and the environment variables that hold its parameters."""
    variables = {f"ORCH_PARAM_{name}": format_value(value) for name, value in params.items()}
    words = plain_words(command)
    if words is None:
        return ["sh", "-c", _with_references(command, params)], variables

    for at in range(len(words) - 2):
        if _SHELL.fullmatch(words[at]) and re.fullmatch(r"-[a-z]*c", words[at + 1]):
            words[at + 2] = _with_references(words[at + 2], params)  # a shell of the user's own reads it

    def fill(match: re.Match[str]) -> str:
        return format_value(params[match[1]]) if match[1] in params else match[0]

    return [PLACEHOLDER.sub(fill, word) for word in words], variables


def plain_words(command: str) -> list[str] | None:
    """A command's words, or None if it needs a shell."""
    unquoted = re.sub(r"""'[^']*'|"[^"$`\\]*\"""", "''", command.strip())
    try:
        return None if _SHELL_SYNTAX.search(unquoted) else shlex.split(command) or None
    except ValueError:
        return None


def _with_references(script: str, params: Params) -> str:
    """Each {name} becomes a reference to its variable, quoted to suit the place where it stands."""
    pieces, position = [], 0
    contexts = [""]  # the open quotes, and "" for each $( or `
    closers = [""]
    while position < len(script):
        quote, match = contexts[-1], PLACEHOLDER.match(script, position)
        piece = script[position]
        if match and match[1] in params:
            reference = f"${{ORCH_PARAM_{match[1]}}}"
            bare = quote == '"' or closers[-1] == "))"
            pieces.append(reference if bare else f'{quote}"{reference}"{quote}')
            position = match.end()
            continue
        if closers[-1] and script.startswith(closers[-1], position):
            piece = closers.pop()
            contexts.pop()
        elif quote == "'":
            pass
        elif piece == "\\":
            piece = script[position : position + 2]
        elif piece == "#" and not quote and script[position - 1 : position] in " \t\n":
            piece = script[position:].partition("\n")[0]
        elif opener := _opener(script, position, quote):
            piece = opener
            contexts.append(opener if opener in "'\"" else "")
            closers.append({"$((": "))", "$(": ")", "(": ")"}.get(opener, opener))
        pieces.append(piece)
        position += len(piece)
    return "".join(pieces)


def _opener(script: str, position: int, quote: str) -> str | None:
    openers = ("$((", "$(", "`") if quote else ("$((", "$(", "`", "(", "'", '"')
    return next((opener for opener in openers if script.startswith(opener, position)), None)
