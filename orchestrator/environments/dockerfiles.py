"""Finding what in a user's Dockerfile some builder would skip or misread."""

import re
from collections.abc import Iterator

from ..agent.protocol.install import BuildFeature, FeatureKind

_DIRECTIVES = re.compile(r"(?:[ \t]*#[ \t]*\w+[ \t]*=.*\n)*")
_HEREDOC = re.compile(r"""<<-?\s*(?:"([^"]+)"|'([^']+)'|([^\s<]+))""")
_PLATFORM_ARGUMENT = re.compile(r"\b(?:TARGET|BUILD)(?:PLATFORM|OS|ARCH|VARIANT)\b(?!=)")
_GIT_SOURCE = re.compile(r"""(?:^|[\s"])(?:git@|git://|ssh://|https?://\S+\.git(?:[\s"#?]))""")
# The legacy builder knows these, or loses nothing by ignoring them.
_PLAIN_OPTIONS = ("--from", "--chown", "--link")


def features(dockerfile: str) -> list[BuildFeature]:
    """The first use of each kind of feature."""
    directives = _DIRECTIVES.findall(dockerfile)[0]
    escape = "`" if re.search(r"(?i)#\s*escape\s*=\s*`", directives) else "\\"
    frontend = bool(re.search(r"(?i)#\s*syntax\s*=", directives))
    found: dict[str, BuildFeature] = {}
    for line, kind, what in _uses(dockerfile.split("\n"), escape):
        found.setdefault(kind, BuildFeature(kind, f"{what} in line {line} of the Dockerfile", frontend))
    return list(found.values())


def _uses(lines: list[str], escape: str) -> Iterator[tuple[int, FeatureKind, str]]:
    volumes: list[str] = []
    for line, name, rest, has_heredoc in _instructions(lines, escape):
        if has_heredoc:
            yield line, "heredoc", f"`{name} <<`"
        if name in ("RUN", "COPY", "ADD"):
            for option in re.findall(r"(--[\w-]+)\S*", re.findall(r"(?:--\S+\s+)*", rest)[0]):
                if option not in _PLAIN_OPTIONS:
                    yield line, "buildkit", f"`{name} {option}`"
        if name in ("ARG", "FROM") and (argument := _PLATFORM_ARGUMENT.search(rest)):
            yield line, "buildkit", f"`{argument[0]}`"
        if name == "ADD" and _GIT_SOURCE.search(rest):
            yield line, "git", "`ADD` of a Git repository"
        if name == "FROM":
            volumes = []
        elif name == "VOLUME":
            volumes += [path.rstrip("/") for path in re.findall(r"""/[^\s",]+""", rest)]
        elif name == "RUN" and any(re.search(rf"(?<![\w/]){re.escape(path)}\b", rest) for path in volumes):
            yield (
                line,
                "volume",
                "`RUN` on the folder of an earlier `VOLUME`",
            )  # older builders drop the changes


def _instructions(lines: list[str], escape: str) -> Iterator[tuple[int, str, str, bool]]:
    """Each instruction's first line, its name, its arguments, and whether those include a heredoc."""
    position = 0
    while position < len(lines):
        text, first = "", 0
        while position < len(lines):
            line = lines[position].rstrip()
            position += 1
            if line.lstrip()[:1] not in ("", "#"):
                text, first = text + line.removesuffix(escape), first or position
                if not line.endswith(escape):
                    break
        name, rest = re.findall(r"(?i)\s*(?:ONBUILD\s+)?(\S*)\s*(.*)", text)[0]
        end = _after_heredocs(rest, lines, position) if name.upper() in ("RUN", "COPY", "ADD") else position
        yield first, name.upper(), "\n".join([rest, *lines[position:end]]), end > position
        position = end


def _after_heredocs(arguments: str, lines: list[str], position: int) -> int:
    """Where the next instruction starts. A `<<` that no later line closes is a shift or plain text."""
    for spellings in _HEREDOC.findall(arguments):
        following, word = [line.strip() for line in lines[position:]], "".join(spellings).replace("\\", "")
        if word and word in following:
            position += following.index(word) + 1
    return position
