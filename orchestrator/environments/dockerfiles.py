"""Finding what in a user's Dockerfile some builder would skip or misread. It is split as BuildKit does it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..agent.protocol.install import BuildFeature, FeatureKind

_DIRECTIVE = re.compile(r"(?i)\s*#\s*(syntax|escape|check)\s*=\s*(\S)")
_QUOTED = r"""\\(.)|"((?:\\.|[^"\\])*)"?|'([^']*)'?"""
_WORD = re.compile(rf"(?:<<[ \t]*|{_QUOTED}|\S)+")  # `<< EOF` is one word
_HEREDOC = re.compile(r"\d*<<(-?)\s*([^<\s][^<]*)")
_PLATFORM_ARGUMENT = re.compile(r"(?:TARGET|BUILD)(?:PLATFORM|OS|ARCH|VARIANT)")
_VARIABLE = re.compile(r"\$(\{)?(\w+)(?(1)(:[-=])?)")  # its name, and whether a default follows
_GIT_SOURCE = re.compile(r"git@[^:/]+:|git://|ssh://|https?://\S+\.git(?:$|[#?])")
# The legacy builder knows these, or loses nothing by ignoring them.
_PLAIN_OPTIONS = ("--from", "--chown", "--link")
_DEEPEST_VOLUME = 16


class _Instruction(NamedTuple):
    line: int
    name: str
    words: list[str]
    heredocs: list[str]  # their lines

    @property
    def text(self) -> str:
        return "\n".join([*self.words, *self.heredocs])


_Uses = Iterator[tuple[_Instruction, FeatureKind, str]]


def features(dockerfile: str) -> list[BuildFeature]:
    """The first use of each kind of feature."""
    lines = [line.rstrip("\r") for line in dockerfile.removeprefix("\ufeff").split("\n")]
    top = itertools.takewhile(bool, map(_DIRECTIVE.match, lines))
    directives = {directive[1].lower(): directive[2] for directive in top if directive}
    steps = list(_instructions(lines, directives.get("escape", "\\")))
    uses = [*_syntax(steps), *_platform_arguments(steps), *_git_sources(steps), *_runs_on_volumes(steps)]
    found: dict[str, BuildFeature] = {}
    for step, kind, what in sorted(uses, key=lambda use: use[0].line):
        where = f"{what} in line {step.line} of the Dockerfile"
        found.setdefault(kind, BuildFeature(kind, where, "syntax" in directives))
    return list(found.values())


def _syntax(steps: list[_Instruction]) -> _Uses:
    for step in steps:
        if step.heredocs:
            yield step, "heredoc", f"`{step.name} <<`"
        if step.name in ("RUN", "COPY", "ADD"):
            for word in itertools.takewhile(lambda word: re.match(r"--\w", word), step.words):
                if (option := word.partition("=")[0]) not in _PLAIN_OPTIONS:
                    yield step, "buildkit", f"`{step.name} {option}`"


def _platform_arguments(steps: list[_Instruction]) -> _Uses:
    """The legacy builder leaves these empty, which is harmless where the Dockerfile has a default."""
    expansions = [
        (name, bool(default)) for step in steps for _, name, default in _VARIABLE.findall(step.text)
    ]
    harmless = {name for name, default in expansions if default}
    harmless -= {name for name, default in expansions if not default}
    global_scope = scope = set[str]()  # the arguments that an ARG has given a value
    for step in steps:
        if step.name == "FROM":
            scope = set(global_scope)
        if step.name in ("ARG", "FROM"):
            expanded = [name for _, name, default in _VARIABLE.findall(step.text) if not default]
            for word in [*expanded, *(step.words if step.name == "ARG" else [])]:
                name, has_value, _ = word.partition("=")
                if _PLATFORM_ARGUMENT.fullmatch(name):
                    if has_value:
                        scope.add(name)
                    elif name not in scope and name not in harmless:
                        yield step, "buildkit", f"`{name}`"


def _git_sources(steps: list[_Instruction]) -> _Uses:
    repositories: set[str] = set()  # the variables that hold one

    def is_repository(word: str) -> bool:
        variable = _VARIABLE.match(word)
        return bool(_GIT_SOURCE.match(word) or (variable and variable[2] in repositories))

    for step in steps:
        if step.name in ("ARG", "ENV"):
            settings = (_unquoted(word).partition("=") for word in step.words)
            repositories.update([name for name, _, value in settings if is_repository(value)])
        elif step.name == "ADD" and any(is_repository(_unquoted(word).strip("[,]")) for word in step.words):
            yield step, "git", "`ADD` of a Git repository"


def _runs_on_volumes(steps: list[_Instruction]) -> _Uses:
    """Older builders drop what a RUN writes into a volume."""
    volumes: set[tuple[str, ...]] = set()
    workdir: list[tuple[str, ...]] = []
    for step in steps:
        paths = [
            tuple(filter(None, path.split("/")))[:_DEEPEST_VOLUME]
            for path in re.findall(r"(?<![\w./-])/[\w./-]+", step.text)
        ]
        if step.name == "FROM":
            volumes, workdir = set(), []
        elif step.name == "VOLUME":
            volumes.update(paths)
        elif step.name == "WORKDIR":
            workdir = paths[:1] or workdir
        elif step.name == "RUN" and any(
            path[: depth + 1] in volumes for path in paths + workdir for depth in range(len(path))
        ):
            yield step, "volume", "`RUN` on the folder of an earlier `VOLUME`"


def _instructions(lines: list[str], escape: str) -> Iterator[_Instruction]:
    last_line = {line: number for number, line in enumerate(lines, 1)}
    last_tabbed = {line.lstrip("\t"): number for number, line in enumerate(lines, 1)}
    numbered = enumerate(lines, 1)
    code = ((number, line.rstrip(" \t")) for number, line in numbered if line.lstrip()[:1] not in ("", "#"))
    for first, line in code:
        last, parts = first, []
        while line.endswith(escape) and not line.endswith(2 * escape):
            parts.append(line[:-1])
            last, line = next(code, (last, ""))
        words = [word[0] for word in _WORD.finditer("".join([*parts, line]))] or [""]
        name, *words = words[1:] if words[0].upper() == "ONBUILD" and words[1:] else words
        heredocs = []
        for opener in map(_HEREDOC.fullmatch, words if name.upper() in ("RUN", "COPY", "ADD") else []):
            # A `<<` that no later line closes is a shift, or an error that every builder reports.
            tabs, end = ("\t" * len(opener[1]), _unquoted(opener[2])) if opener else ("", "")
            if end and (last_tabbed if tabs else last_line).get(end, 0) > last:
                for _, text in numbered:
                    heredocs.append(text)
                    if text.lstrip(tabs) == end:
                        break
        yield _Instruction(first, name.upper(), words, heredocs)


def _unquoted(word: str) -> str:
    return re.sub(_QUOTED, lambda quoted: "".join(quoted.groups("")), word)
