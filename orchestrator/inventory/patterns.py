"""Host patterns: names, globs, ranges and @tags, separated by commas; ! leaves out."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from ..errors import BadInput
from ..text import suggest

MAX_HOSTS = 10_000
_TOO_WIDE = 10**9  # for RangeSet, whatever the step

_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,5}))?)?")
_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,8})(?![0-9])")
_FEWEST_FOLDED = 3


class NoSuchHost(BadInput):
    """A term of a pattern matches no host."""


def expand(text: str) -> list[str]:
    """The names in `gpu-[01-04]` or `r[1-2]n[1,3]`. Text without brackets is one name."""
    pieces = _BRACKETS.split(text)
    if any(bracket in piece for piece in pieces[::2] for bracket in "[]"):
        raise BadInput(f"{text!r} has unbalanced brackets. Write a range like gpu-[01-04].")
    if len(pieces) == 1:
        return [text]
    ranges = [piece.replace(" ", "") for piece in pieces[1::2]]
    # Counted first, because RangeSet builds every member.
    numbers = [_spans(spans, text) for spans in ranges]
    if math.prod(sum(map(len, spans)) for spans in numbers) > MAX_HOSTS:
        raise BadInput(f"{text!r} stands for more than {MAX_HOSTS:,} hosts, the limit. Check its numbers.")
    if any(span.stop - span.start >= _TOO_WIDE for spans in numbers for span in spans):
        raise BadInput(f"{text!r} has a bad range: its ends are too far apart. Check its numbers.")

    from ClusterShell.RangeSet import RangeSet, RangeSetParseError

    # Not NodeSet, which reads n1[8-12] as n18 to n22, and refuses n[1-2][1-2] and n[0-8/2]0.
    choices = [[piece] for piece in pieces]
    try:
        choices[1::2] = [list(RangeSet(spans).striter()) for spans in ranges]
    except RangeSetParseError as error:
        raise BadInput(f"{text!r} has a bad range: {error}. Write it like [01-04] or [1,3,8-12].") from None
    return ["".join(parts) for parts in itertools.product(*choices)]


def _spans(spans: str, text: str) -> list[range]:
    found = []
    for span in spans.split(","):
        match = _SPAN.fullmatch(span)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise BadInput(f"{text!r} has a bad range. Write rising numbers, like [01-04] or [1,3,8-12].")
        found.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return found


def fold(names: Iterable[str]) -> str:
    """The names as one short pattern, such as `gpu-[01-04,07],nas`."""
    alike: dict[tuple[str, ...], list[list[str]]] = {}  # by what is left of them without their numbers
    for name in dict.fromkeys(names):
        pieces = _NUMBER.split(name)
        alike.setdefault(tuple(pieces[::2]), []).append(pieces)
    terms = []
    for shape, group in alike.items():
        # In gpu07.dc2.example.org it is not the last number that counts the hosts.
        ways = [_fold_at(place, group) for place in reversed(range(1, len(group[0]), 2))]
        fewest = min(ways or [list(shape)], key=len)
        terms += fewest
    return ",".join(terms)


def _fold_at(place: int, names: list[list[str]]) -> list[str]:
    """Terms for names that are split into pieces, with ranges of the number at `place`."""
    from ClusterShell.RangeSet import RangeSet

    numbers: dict[tuple[str, str], list[str]] = {}
    for pieces in names:
        numbers.setdefault(("".join(pieces[:place]), "".join(pieces[place + 1 :])), []).append(pieces[place])
    terms = []
    for (before, after), found in numbers.items():
        middles = found if len(found) < _FEWEST_FOLDED else [f"[{RangeSet(','.join(found))}]"]
        terms += [before + middle + after for middle in middles]
    return terms


def select(
    pattern: str,
    tags_by_name: Mapping[str, Sequence[str]],
    everything: Iterable[str] | None = None,
    clusters: Mapping[str, str] | None = None,
) -> list[str]:
    """The names that a pattern picks, in the order of `tags_by_name`.

    A pattern that only leaves out starts from `everything` (by default, every name).
    `clusters` gives the cluster of each node that `each_node` measured, which stands for all its nodes.
    """
    nodes = clusters or {}
    known = {**dict.fromkeys(nodes.values(), ()), **tags_by_name}

    def with_nodes(names: Iterable[str]) -> set[str]:
        found = set(names)
        return found | {node for node, cluster in nodes.items() if cluster in found}

    if pattern in known:  # an imported name may hold any character
        chosen = with_nodes([pattern])
        return [name for name in tags_by_name if name in chosen]
    terms = [term.strip() for term in re.split(r",(?![^\[\]]*\])", pattern) if term.strip()]
    if not terms:
        raise BadInput("The host pattern is empty. Give a name, a glob, a range or an @tag.")
    wanted: set[str] = set()
    unwanted: set[str] = set()
    for term in terms:
        if term.startswith("!"):
            unwanted |= _matches(term[1:].strip(), known)
        else:
            wanted |= _matches(term, known)
    chosen = with_nodes(wanted or (tags_by_name if everything is None else everything)) - with_nodes(unwanted)
    if chosen.isdisjoint(tags_by_name):
        raise BadInput(f"The pattern {pattern!r} leaves out every host that it picks.")
    return [name for name in tags_by_name if name in chosen]


def _matches(term: str, tags_by_name: Mapping[str, Sequence[str]]) -> set[str]:
    if term in tags_by_name:
        return {term}
    if term.startswith("@"):
        if found := {name for name, tags in tags_by_name.items() if term[1:] in tags}:
            return found
        known = sorted({f"@{tag}" for tags in tags_by_name.values() for tag in tags})
        raise NoSuchHost(f"{term!r} matches no host. {suggest(term, known, 'Tags')}")
    if "*" in term or "?" in term:
        found = {name for glob in expand(term) for name in tags_by_name if fnmatchcase(name, glob)}
    else:
        found = {name for name in expand(term) if name in tags_by_name}
    if not found:
        hint = "Separate names with commas." if " " in term else suggest(term, tags_by_name, "Hosts")
        raise NoSuchHost(f"{term!r} matches no host. {hint}")
    return found
