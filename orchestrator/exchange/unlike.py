"""Figures of two files that have one workload's name, and yet may be of different tests."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..agent.protocol.notice import Notice
from ..analysis.ranking.basis import work_of
from ..errors import BadInput
from ..records import IMPORTED, Case, Cell
from ..text import listing, run_list
from . import headings
from .columns import Column
from .keys import names_tests

_TELLS_THE_TEST = (headings.TEST, headings.MODEL, headings.WORK)


def check_notes(
    cells: list[Cell], new: list[Cell], shown: Iterable[Cell], is_named: bool, remarks: list[str]
) -> None:
    """Refuses, or warns on the `new` of a table's `cells`, where `Model` or the like differs between files.

    Such a column is a note where all rows agree, so it is no part of the name. `is_named` says that
    the user chose the workload's name, and so meant the figures to meet.
    """
    by_source = defaultdict(list)
    for cell in shown:
        by_source[cell.run.source].append(cell)
    ours, warnings = _common_notes(cells), {}
    adding = {cell.case for cell in new if cell.values}
    for source, earlier in by_source.items():
        for (case, key), (_, other) in _common_notes(earlier).items():
            heading, text = ours.get((case, key), (key, other))
            if case not in adding or _bare(text) == _bare(other):
                continue
            cause = f"'{heading}' is '{text}' in {cells[0].run.source} and '{other}' in {source}"
            is_test = names_tests(Column(heading, dict(enumerate([text, other])), None))
            if is_test and not is_named:
                raise BadInput(
                    f"{cause}, so their '{case.workload}' cannot be ranked together. Add --by '{heading}' to "
                    "keep them apart, or name the workload with --workload NAME if they are one test."
                )
            if headings.TEST.fullmatch(heading) and not is_test:
                continue  # a verdict or a number
            said = f"{cause}. If that tells the test and not the machine, their figures do not compare."
            warnings[case] = Notice("other-test", said)
            remarks.append(f"{said} To keep them apart, hide this run and import with --by '{heading}'.")
    for cell in new:
        if cell.values and cell.case in warnings:
            cell.warnings.append(warnings[cell.case])


def check_parameters(new: list[Cell], shown: Iterable[Cell], remarks: list[str]) -> None:
    """A setting is a parameter only in a file where it varies, so two files' results may not meet."""
    # Mapped figures have a built-in workload's parameters, which no column gives.
    ours = {cell.workload: _work(cell) for cell in new if cell.values and cell.version == IMPORTED}
    apart: dict[tuple[str | None, str], set[str]] = defaultdict(set)
    for old in (cell for cell in shown if cell.values and cell.version == IMPORTED and cell.workload in ours):
        if odd := ours[old.workload] ^ _work(old):
            apart[old.run.source, listing(sorted(odd))].add(old.run.name)
    for (source, names), runs in apart.items():
        advice = "Give the other that column too, and name it with --by."
        if source == new[0].run.source:
            source = "the earlier one of its name"
            advice += f" If this replaces it, set {run_list(sorted(runs))} aside with `orch store hide`."
        remarks.append(
            f"Only one of this file and {source} gives {names} as a parameter, so they are not ranked "
            f"together. {advice}"
        )


def _work(cell: Cell) -> set[str]:
    return {name for name, _ in work_of(cell)}


def _common_notes(cells: list[Cell]) -> dict[tuple[Case, str], tuple[str, str]]:
    """The heading and text of each note on the test that a case's figures agree on."""
    found: dict[tuple[Case, str], set[tuple[str, str]]] = defaultdict(set)
    for case, notes in dict.fromkeys((cell.case, cell.machine.notes or "") for cell in cells if cell.values):
        for heading, _, text in (note.partition(": ") for note in notes.split("; ")):
            if text and any(pattern.fullmatch(heading) for pattern in _TELLS_THE_TEST):
                found[case, heading.casefold()].add((heading, text))
    return {key: said.pop() for key, said in found.items() if len(said) == 1}


def _bare(text: str) -> str:
    return re.sub(r"[ _-]", "", text.casefold())
