"""A hand-kept table: find its headings, its machines and its scores."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from ..errors import BadInput
from ..text import suggest
from . import figures
from .figures import NOT_RUN, Habits, is_figure
from .grid import Grid, tidy
from .scores import Options, Row, Score

_NAMES = re.compile(
    r"(host|machine|gpu|cpu|processor|system|device|card|node|server|computer|hardware|instance)s?"
    r"([ _]?(name|model|type))?|name|model",
    re.I,
)
_DESCRIPTION = re.compile(
    r"#|no\.?|id|rank|cuda|rocm|gpus|nodes|watts|power|memory|clock|temp(erature)?|batch|epochs|speed-?up"
    r"|(.*[ _])?(notes?|remarks?|comments?|price|cost|usd|year|date|driver|version"
    r"|cores|threads|tdp|v?ram|(problem|ram|memory|batch) (size|speed))( ?\(.*\))?",
    re.I,
)
_REMARKS = re.compile(r"notes?|remarks?|comments?", re.I)
_PRICE = re.compile(r"(price|cost|rent|usd|eur)\b", re.I)
# In brackets, a unit that --unit must not overrule.
_OTHER_UNIT = re.compile(r"[(\[](k?W|[MG]Hz|MT/s|[KMGT]i?B|%|\u00b0?C|RPM|[$\u20ac\u00a3]|USD|EUR)[)\]]$")
_COUNTED = re.compile(r"\d+ (cores|threads)", re.I)  # "8 threads" is a sweep's column, "Threads" is not
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|average|avg\.?|mean|median|geomean", re.I)


@dataclass
class _Column:
    heading: str
    cells: dict[int, str]  # by row number
    unit: str | None = None

    def refuse(self, number: int, problem: object) -> BadInput:
        return BadInput(f"Row {number}, column '{self.heading}': '{self.cells[number]}' {problem}")

    def has_figures(self, unit: str | None) -> bool:
        return any(is_figure(text, unit) for text in self.cells.values())

    def is_description(self, unit: str | None) -> bool:
        if other := _OTHER_UNIT.search(self.heading):
            return other[1] != unit
        if _PRICE.match(self.heading):  # even where it reads like a rate: "Price per hour"
            return True
        if self.unit or any(map(figures.clock_fields, self.cells.values())):
            return False
        return bool(_DESCRIPTION.fullmatch(self.heading)) and not _COUNTED.search(self.heading)


def read(grid: Grid, options: Options, remarks: list[str]) -> list[Row]:
    top = _heading_row(grid, options)
    headings = grid.rows[top]
    if {"workload", "higher_is_better", "ci_low"} <= set(headings):
        raise BadInput("This is orch's CSV export, which has no trials. Import `orch export --format json`.")
    body = _body(grid, top, remarks)
    columns = [
        _Column(
            heading, {n: (row[i:] or [""])[0] for n, row in body.items()}, figures.unit_in_heading(heading)
        )
        for i, heading in enumerate(headings)
    ]
    for place, column in enumerate(columns[1:], 2):
        if not column.heading and (stray := [n for n, text in column.cells.items() if is_figure(text)]):
            raise BadInput(
                f"Row {stray[0]}, column {place} has a figure but no heading. Add one, or put quotes round "
                "a number with a decimal comma."
            )
    names = _name_column(columns, options)
    _drop_other_rows(columns, names, options.unit, remarks)
    _refuse_rows_of_workloads(columns)
    scored = _score_columns([c for c in columns if c is not names], options)
    for number in names.cells:
        if any(column is last for last in scored for column in columns[len(body[number]) :]):
            raise BadInput(
                f"Row {number} has {len(body[number])} cells under {len(headings)} headings, so it is not "
                "clear which one is missing. Write x for what was not run."
            )
    if grid.separator == ",":
        _refuse_split_numbers(columns, scored)
    described = [c for c in columns if c is not names and all(c is not s for s in scored)]
    if not options.value and (kept := [c.heading for c in described if c.heading and any(c.cells.values())]):
        remarks.append(f"Kept as notes, not as scores: {', '.join(kept)}. --value picks any column.")
    scores = _scores(scored, grid, options, remarks)
    return [Row(name, [s[n] for s in scores], _notes(described, n)) for n, name in names.cells.items()]


def _heading_row(grid: Grid, options: Options) -> int:
    rows = {number: row for number, row in grid.rows.items() if len(row) > 1}
    wanted = tidy(options.value or "").casefold()
    for number, row in rows.items():
        if wanted and wanted in map(str.casefold, row) and (sum(map(bool, row)) > 1 or not row[0]):
            return number
    # Titles and group names leave gaps above the figures; the headings do not.
    found = Counter(i for row in rows.values() for i, text in enumerate(row) if is_figure(text, options.unit))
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


def _name_column(columns: list[_Column], options: Options) -> _Column:
    wanted = tidy(options.value or "").casefold() or None
    columns = [c for c in columns if c.heading.casefold() != wanted and any(c.cells.values())]
    headed = [c for c in columns if _NAMES.fullmatch(c.heading)]
    worded = [
        c
        for c in columns
        if not c.is_description(options.unit)
        and 2 * sum(is_figure(t, options.unit) or t.lower() in NOT_RUN for t in c.cells.values())
        <= len(c.cells)
    ]
    likely = headed + worded
    if not likely:
        raise BadInput("No column names the machines. Put their names first, under the heading 'Host'.")
    return next((c for c in likely if c is columns[0]), likely[0])


def _drop_other_rows(columns: list[_Column], names: _Column, unit: str | None, remarks: list[str]) -> None:
    """Leaves the rows of machines; takes the units from a row of them under the headings."""
    for place, (number, name) in enumerate(list(names.cells.items())):
        texts = [column.cells[number].strip("()[]") for column in columns]
        if place == 0 and name.lower() in ("", "-", "unit", "units") and not any(map(is_figure, texts)):
            for column, text in zip(columns, texts, strict=True):
                if text.lower() in NOT_RUN:
                    continue
                if unit and column is not names and text != unit and not figures.known_unit(text):
                    raise column.refuse(
                        number, "could be a unit or more of the heading. Move it into the heading."
                    )
                column.unit = figures.known_unit(text) or text
        elif _SUMMARY.fullmatch(name):
            remarks.append(f"Left out row {number}, '{name}', which is no machine.")
        elif not name:
            raise BadInput(f"Row {number}, column '{names.heading}' is empty. Give that machine a name.")
        else:
            continue
        for column in columns:
            del column.cells[number]


def _refuse_rows_of_workloads(columns: list[_Column]) -> None:
    """They would be ranked against each other as if they were machines."""
    for column in columns:
        first = next(iter(column.cells.values()), "")
        others = [number for number, text in column.cells.items() if text != first]
        if (
            others
            and re.fullmatch("workloads?|benchmarks?", column.heading, re.I)
            and not column.has_figures(None)
        ):
            raise column.refuse(
                others[0], f"is not '{first}'. Give each machine a row, and each workload a column."
            )


def _refuse_split_numbers(columns: list[_Column], scored: list[_Column]) -> None:
    """An unquoted 86,96 fits the headings if it can push a figure into the column of notes."""
    for notes in (column for column in columns if _REMARKS.fullmatch(column.heading)):
        for number in (number for number, text in notes.cells.items() if is_figure(text)):
            for column, following in pairwise(columns):
                whole, fraction = column.cells[number], following.cells[number]
                if column in scored and re.fullmatch("[0-9:]+,[0-9]+", f"{whole},{fraction}"):
                    raise column.refuse(
                        number,
                        f"may be the start of {whole},{fraction}. Put quotes round a number with a comma, "
                        f"or add a word to the note '{notes.cells[number]}'.",
                    )


def _score_columns(columns: list[_Column], options: Options) -> list[_Column]:
    if options.value:
        scored = [c for c in columns if c.heading.casefold() == tidy(options.value).casefold()]
        if not scored:
            known = [c.heading for c in columns if c.heading]
            raise BadInput(f"No column is called '{options.value}'. {suggest(options.value, known)}")
    else:
        scored = [c for c in columns if not c.is_description(options.unit) and _holds_scores(c, options.unit)]
    if not any(text.lower() not in NOT_RUN for column in scored for text in column.cells.values()):
        raise BadInput("Found no column with scores. Pick one with --workload NAME --value COLUMN.")
    for heading, times in Counter(column.heading.casefold() for column in scored).items():
        if times > 1:
            raise BadInput(f"{times} columns are called '{heading}'. Give each a heading of its own.")
    if len(scored) > 1 and (options.workload or options.rank_with):
        listed = ", ".join(column.heading for column in scored)
        raise BadInput(f"It has several columns of scores ({listed}). Pick one with --value COLUMN.")
    return scored


def _holds_scores(column: _Column, unit: str | None) -> bool:
    texts = {text.lower() for text in column.cells.values()}
    not_run_anywhere = texts <= NOT_RUN and texts != {""}
    is_garbled = bool(column.unit) and any(re.search("[0-9]", text) for text in texts)  # such as 12*
    return bool(column.heading) and (column.has_figures(unit) or not_run_anywhere or is_garbled)


def _scores(
    columns: list[_Column], grid: Grid, options: Options, remarks: list[str]
) -> list[dict[int, Score]]:
    given = options.unit and (figures.known_unit(options.unit) or options.unit)
    everything = [text for row in grid.rows.values() for text in row]
    in_minutes = figures.clocks_are_minutes(everything)
    table_mark = figures.decimal_mark(text for column in columns for text in column.cells.values())
    measured = []
    for column in columns:
        mark = options.decimal or figures.decimal_mark(column.cells.values()) or table_mark
        habits = Habits(mark, bool(options.decimal), grid.separator == ",", in_minutes)
        measured.append(_values(column, column.unit or given, habits))
    if not given and any(
        figures.clock_fields(t) == 2 for c in columns if not c.unit for t in c.cells.values()
    ):
        remarks.append("Times such as 00:18 were read as minutes:seconds.")
    units = [unit for _, unit in measured if unit]
    scores = []
    for column, (values, unit) in zip(columns, measured, strict=True):
        unit = unit or units[0]
        higher = figures.higher_is_better(unit)
        # In a table of times and points, --better is meant for the points.
        if options.higher_is_better is not None and (higher is None or len(set(units)) == 1):
            higher = options.higher_is_better
        if higher is None:
            raise BadInput(
                f"Column '{column.heading}': is more or less '{unit}' better? "
                "Add --better higher or --better lower."
            )
        metric = "time" if figures.is_time(unit) else "score"
        workload = options.workload or column.heading
        scores.append(
            {
                n: Score(workload, metric, unit, higher, [values[n]] if n in values else [])
                for n in column.cells
            }
        )
    return scores


def _values(column: _Column, unit: str | None, habits: Habits) -> tuple[dict[int, float], str | None]:
    found: dict[int, tuple[Decimal, str]] = {}
    has_short_clocks = 2 in map(figures.clock_fields, column.cells.values())
    for number, text in column.cells.items():
        if has_short_clocks and figures.clock_fields(text) == 3 and text.endswith(":00"):
            raise column.refuse(
                number, "looks like minutes:seconds that a spreadsheet took for hours. Write it as in '18 s'."
            )
        if text.lower() not in NOT_RUN:
            try:
                found[number] = figures.read(text, unit, habits)
            except figures.Unreadable as problem:
                raise column.refuse(number, problem) from None
    units = [own for _, own in found.values()]
    if len(set(units)) > 1 and all(map(figures.is_time, units)):
        return {number: float(figures.in_seconds(*figure)) for number, figure in found.items()}, "s"
    for number, (_, own) in found.items():
        if own != units[0]:
            raise column.refuse(number, f"is in {own}, but the rows above are in {units[0]}. Use one unit.")
    return {number: float(value) for number, (value, _) in found.items()}, units[0] if units else unit


def _notes(columns: list[_Column], number: int) -> str | None:
    notes = []
    for column in columns:
        if (text := column.cells[number]).lower() not in NOT_RUN:
            plain = column.heading.lower() in ("", "note", "notes")
            notes.append(text if plain else f"{column.heading}: {text}")
    return "; ".join(notes) or None
