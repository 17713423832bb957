"""The layout of a table: its row of headings, and the columns under them."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..errors import BadInput
from ..text import suggest
from . import figures, money
from .figures import has_magnitude, is_figure, is_gap, unit_in_heading
from .grid import Grid, refuse_too_many, tidy
from .headings import DESCRIPTION, SETTING, TRIAL, WORK
from .scores import Options

_PRICE = re.compile(r"(price|cost|rent|usd|eur)\b", re.I)
# In brackets, a unit that --unit must not overrule.
_OTHER_UNIT = re.compile(r"[(\[](k?W|[MG]Hz|MT/s|[KMGT]i?B|%|\u00b0?C|RPM|[$\u20ac\u00a3]|USD|EUR)[)\]]$")
_FRACTION = re.compile(r"[0-9]+[.,](?!0+$|[0-9]{3}$)[0-9]+|0[.,](?!0+$)[0-9]+")
_COUNTED = re.compile(r"\d+ (cores|threads)", re.I)  # "8 threads" is a sweep's column, "Threads" is not


@dataclass(eq=False)
class Column:
    heading: str
    cells: dict[int, str]  # by row number
    unit: str | None

    @cached_property
    def price_terms(self) -> money.Terms:
        """A row of units may give the currency, so ask only once that row has been read."""
        return money.terms(
            f"{self.heading} {self.unit if self.unit and self.unit not in self.heading else ''}"
        )

    def refuse(self, number: int, problem: object) -> BadInput:
        return BadInput(f"Row {number}, column '{self.heading}': '{self.cells[number]}' {problem}")

    def is_called(self, heading: str | None) -> bool:
        return heading is not None and self.heading.casefold() == tidy(heading).casefold()

    @property
    def varies(self) -> bool:
        return len(set(filter(None, self.cells.values()))) > 1

    def differs_within(self, groups: Mapping[int, Hashable]) -> bool:
        """Whether two rows of one group, which is given by row number, have different cells."""
        texts = defaultdict(set)
        for number, text in self.cells.items():
            texts[groups[number]].add(text)
        return any(len(own) > 1 for own in texts.values())

    @property
    def has_fractions(self) -> bool:
        """Whether it has one such as 8.6. 8.0 is whole, and 4,096 may be."""
        return any(_FRACTION.fullmatch(text) for text in self.cells.values())

    @property
    def numbers_trials(self) -> bool:
        """Under `Run`, numbers that do not count up may be how long it ran."""
        texts = set(self.cells.values())
        counts_up = texts in ({str(first + n) for n in range(len(texts))} for first in (0, 1))
        return counts_up and bool(TRIAL.fullmatch(self.heading))

    @property
    def is_setting(self) -> bool:
        """Whether it says how a row's test was run, as `Threads` and `Precision` do."""
        return (
            bool(SETTING.fullmatch(self.heading) or WORK.fullmatch(self.heading)) and not self.has_fractions
        )

    def is_worded(self, unit: str | None) -> bool:
        """Whether half of its cells or more are words."""
        counts = Counter(self.cells.values())
        numbers = sum(n for text, n in counts.items() if is_figure(text, unit) or figures.is_version(text))
        # Without a figure beside it, `no name` is a name.
        gaps = sum(
            n for text, n in counts.items() if (is_gap(text) if numbers else text.lower() in figures.NOT_RUN)
        )
        return 2 * (numbers + gaps) <= len(self.cells)

    def has_figures(self, unit: str | None) -> bool:
        return any(is_figure(text, unit) for text in self.cells.values())

    def is_description(self, unit: str | None) -> bool:
        """Whether the column describes the machine, as its price or its memory does, and is no score."""
        if other := _OTHER_UNIT.search(self.heading):
            return other[1] != unit
        if _PRICE.match(self.heading):  # even where it reads like a rate: "Price per hour"
            return True
        if (
            terms := money.terms(self.heading)
        ).is_price and not terms.other_currency:  # CAD may be a workload
            return True
        if self.unit or any(map(figures.clock_fields, self.cells.values())):
            return False
        return bool(DESCRIPTION.fullmatch(self.heading)) and not _COUNTED.search(self.heading)


def find_columns(grid: Grid, options: Options, remarks: list[str]) -> list[Column]:
    """Every column, with a cell for each row under the headings."""
    top = _heading_row(grid, options)
    headings = grid.rows[top]
    if {"workload", "higher_is_better", "ci_low"} <= set(headings):
        raise BadInput("This is orch's CSV export, which has no trials. Import `orch export --format json`.")
    body = _body(grid, top, remarks)
    refuse_too_many(len(body), len(headings))
    columns = [
        Column(heading, {n: (row[i:] or [""])[0] for n, row in body.items()}, unit_in_heading(heading))
        for i, heading in enumerate(headings)
    ]
    for place, column in enumerate(columns[1:], 2):
        if not column.heading and (stray := [n for n, text in column.cells.items() if is_figure(text)]):
            raise BadInput(
                f"Row {stray[0]}, column {place} has a figure but no heading. Add one, or put quotes round "
                "a number with a decimal comma."
            )
    return columns


def called(heading: str, columns: list[Column]) -> list[Column]:
    """The columns that an option names."""
    if not (found := [column for column in columns if column.is_called(heading)]):
        known = [column.heading for column in columns if column.heading]
        raise BadInput(f"No column is called '{heading}'. {suggest(heading, known)}")
    return found


def _heading_row(grid: Grid, options: Options) -> int:
    rows = {number: row for number, row in grid.rows.items() if len(row) > 1}
    wanted = tidy(options.value or "").casefold()
    for number, row in rows.items():
        if wanted and wanted in map(str.casefold, row) and (sum(map(bool, row)) > 1 or not row[0]):
            return number
    # Titles and group names leave gaps above the figures; the headings do not.
    found = Counter(i for row in rows.values() for i, text in enumerate(row) if is_figure(text, options.unit))
    found = found or Counter(i for row in rows.values() for i, text in enumerate(row) if has_magnitude(text))
    found = found or _garbled(rows)
    if not found:
        raise BadInput(
            "Found no figures in it. orch reads its own JSON export, HPL output, and tables with a row of "
            "headings and then a row per machine. If its cells end in an unusual unit, add --unit."
        )
    needed = [i for i in found if 2 * found[i] > max(found.values()) and i > 0] or [max(found)]
    for number, row in rows.items():
        if all(i < len(row) and row[i] for i in needed):
            if not any(is_figure(row[i]) for i in needed):
                return number
            break
    raise BadInput(
        f"No row up to row {number} names every column of figures. Add headings that are words, such as "
        "'batch 8' for 8. If commas separate the cells, put quotes round numbers with a decimal comma."
    )


def _garbled(rows: dict[int, list[str]]) -> Counter[int]:
    """The cells such as 62.1* under a heading with a unit, so that the refusal can name one."""
    with_unit: set[int] = set()
    found: Counter[int] = Counter()
    for row in rows.values():
        found.update(i for i, text in enumerate(row) if i in with_unit and re.match(r"\W?[0-9]", text))
        with_unit = with_unit or {i for i, text in enumerate(row) if unit_in_heading(text)}
    return found


def _body(grid: Grid, top: int, remarks: list[str]) -> dict[int, list[str]]:
    headings, body = grid.rows[top], {}
    for number, row in grid.rows.items():
        if number <= top or row == headings:
            continue
        if any(row[len(headings) :]):
            raise BadInput(
                f"Row {number} has more cells than the {len(headings)} headings in row {top}. "
                "Put quotes round cells that hold the separator, or add the missing heading."
            )
        if len(row) > 1:
            body[number] = row
        elif any(is_figure(word) for word in re.split(r"[,;\t]", row[0])[1:]):
            raise BadInput(f"Row {number} has another separator than the headings. Use one throughout.")
        else:
            remarks.append(f"Left out row {number}, which has a single cell: '{row[0]}'.")
    if not body:
        raise BadInput(f"There is nothing under the headings in row {top}. Add a row for each machine.")
    return body
