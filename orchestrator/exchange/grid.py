"""A file as rows of text, whether it is CSV, Markdown or a workbook."""

import csv
import html
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field

from ..errors import BadInput
from ..text import clean, listing
from . import workbook
from .figures import is_figure, is_gap

# Not NFKC, which would turn the footnote in 26.2¹ into a digit.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys([0, 0x200B, 0xFEFF])
_MARKDOWN_RULE = re.compile(r"(?=.*\|)(?=.*-)[\s|:-]+")
_FOOTNOTE = re.compile(r"<sup>.{0,200}?</sup>|\[\^\w{1,20}\]")
_TAG = re.compile(r"</?(?:b|i|em|strong|code|nobr|small|sub|span|a)(?: [^<>]*)?>", re.I)
_EMPTY = {"NaN", "nan", "NaT", "<NA>"}  # as pandas writes an empty cell
_MOST_CELLS = 1_000_000


@dataclass
class Grid:
    rows: dict[int, list[str]]  # by the number that an editor shows; blank rows are left out
    separator: str | None = None
    currencies: dict[tuple[int, int], str] = field(default_factory=dict)  # a workbook's, by row and place
    # Set if the file's other tables have headings of this one, and so may be other tests.
    title: str | None = None

    @property
    def has_figures(self) -> bool:
        return any(is_figure(text) for row in self.rows.values() for text in row)


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", clean(text.translate(_PLAIN))).split())


def _cell(text: str) -> str:
    return "" if (text := tidy(text)) in _EMPTY else text


def refuse_too_many(rows: int, columns: int) -> None:
    if rows * columns > _MOST_CELLS:
        raise BadInput(
            f"It has {rows:,} rows of {columns:,} columns, and the limit is {_MOST_CELLS:,} cells. "
            "Split it, or delete stray cells far to the right."
        )


def from_text(text: str, choice: str | None = None) -> Grid:
    """`choice` is the number or the title of one of several tables."""
    lines = ["" if line.lstrip().startswith("```") else line for line in text.split("\n")]
    rules = [
        i for i, line in enumerate(lines) if i and _MARKDOWN_RULE.fullmatch(line) and "|" in lines[i - 1]
    ]
    if rules:
        return _choose(_markdown_tables(lines, rules), choice)
    if choice not in (None, "1"):
        raise BadInput("A CSV file holds one table. Leave --table out.")
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0], re.I):
        return _split(["", *lines[1:]], declared[1])
    return _split(lines, _separator(lines))


def _separator(lines: list[str]) -> str:
    """The separator that puts figures in the most rows.

    csv.Sniffer counts characters instead, so titles, short rows and commas in notes mislead it.
    Commas come last, because decimal commas split a semicolon table just as evenly.
    """
    counts = {}
    for separator in "\t;,":
        rows = [row for row in _split(lines, separator, strict=False).rows.values() if len(row) > 1]
        counts[separator] = sum(any(map(is_figure, row)) for row in rows[1:]), len(rows)
    for separator in "\t;":
        if counts[separator][0] and 2 * counts[separator][0] >= counts[","][0]:
            return separator
    return max(counts, key=lambda separator: counts[separator])


def _split(lines: list[str], separator: str, strict: bool = True) -> Grid:
    # Spaces after a closing quote are harmless, but the strict reader refuses them.
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    source = (padding.sub('"', line) + "\n" for line in lines)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)
    rows, number = {}, 1
    try:
        for row in reader:
            if any(cells := [_cell(cell) for cell in row]):
                rows[number] = cells
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise BadInput(f"Row {number} is not valid CSV ({error}). Check its quotes.") from error
    return Grid(rows, separator)


def _markdown_tables(lines: list[str], rules: list[int]) -> list[tuple[str, Grid]]:
    """Each with the title of its section."""
    tables: list[tuple[str, Grid]] = []
    is_rule, title = set(rules), ""
    rows: dict[int, list[str]] | None = None
    for index, line in enumerate(lines):
        if index + 1 in is_rule and index not in is_rule:
            rows = {}
            tables.append((title, Grid(rows, "|")))
        if rows is not None and "|" in line:
            line = re.sub(r"^\||(?<!\\)\|$", "", line.strip())
            cells = [_without_markup(cell) for cell in re.split(r"(?<!\\)\|", line)]
            if index not in is_rule and any(cells):
                rows[index + 1] = cells
            continue
        rows = None
        if tables and line.lstrip().startswith("|"):
            raise BadInput(
                f"Row {index + 1} starts a second table without headings. Add them, or join the two."
            )
        if section := re.match(r"#{1,6} (.*)", line):
            title = _without_markup(section[1]).rstrip(":# ")
    return tables


def _without_markup(cell: str) -> str:
    cell = re.sub(r"\[([^\][]*)\]\([^)]*\)", r"\1", cell.strip())
    cell = re.sub(r"^(\*{1,3}|_{1,3}|`)(.+)\1$", r"\2", cell) if cell.count("**") < 4 else cell
    cell = _TAG.sub("", re.sub(r"(?i)<br ?/?>", " ", re.sub(r"\*\*([^*]+)\*\*", r"\1", cell)))
    # After a figure it may be a power, or say that the figure is another kind.
    if (bare := _FOOTNOTE.sub("", cell)) != cell and not is_figure(tidy(bare)):
        cell = bare
    return _cell(html.unescape(re.sub(r"\\([^\w\s]|_)", r"\1", cell)))


def from_workbook(data: bytes, choice: str | None = None) -> Grid:
    tables = []
    for sheet in workbook.visible_sheets(data):
        if texts := {place: shown for place, text in sheet.texts.items() if (shown := _cell(text))}:
            numbers, width = sorted({number for number, _ in texts}), max(place for _, place in texts) + 1
            refuse_too_many(len(numbers), width)
            rows = {number: [texts.get((number, place), "") for place in range(width)] for number in numbers}
            currencies = {place: tidy(sign) for place, sign in sheet.currencies.items()}
            tables.append((tidy(sheet.title), Grid(rows, currencies=currencies)))
    return _choose(tables, choice) if tables else Grid({})


def _choose(tables: list[tuple[str, Grid]], choice: str | None) -> Grid:
    """The table that was asked for, or the only one with figures. Only those with figures have a number."""
    tables = [table for table in tables if table[1].has_figures] or tables[:1]
    titles = [title for title, _ in tables]
    found = list(range(len(tables)))
    if choice:
        named = [i for i in found if titles[i].casefold() == tidy(choice).casefold()]
        found = named or [i for i in found if str(i + 1) == choice]
    if len(found) != 1:
        listed = [
            f"{i + 1} ({titles[i] or 'no title'}, row {min(tables[i][1].rows, default=1)})"
            for i in found or range(len(tables))
        ]
        has = {0: f"no table '{choice}'", 2: "a second table"}.get(len(found), f"{len(found)} tables")
        raise BadInput(
            f"It has {has} with figures, and only such tables are counted. "
            f"Pick one with --table NUMBER: {listing(listed, 20)}."
        )
    title, chosen = tables[found[0]]
    uses = Counter(heading for _, table in tables for heading in _over_figures(table))
    if any(uses[heading] > 1 for heading in _over_figures(chosen)):
        chosen.title = (
            title if title and titles.count(title) == 1 else f"{title} table {found[0] + 1}".strip()
        )
    return chosen


def _over_figures(grid: Grid) -> set[str]:
    """The words that stand above a figure, in any row."""
    last = {i: number for number, row in grid.rows.items() for i, text in enumerate(row) if is_figure(text)}
    return {
        text.casefold()
        for number, row in grid.rows.items()
        for i, text in enumerate(row)
        if number < last.get(i, 0) and not is_figure(text) and not is_gap(text)
    }


def transposed(grid: Grid) -> Grid:
    """For a table with a column per machine. Row N is what was its Nth column."""
    rows = [row for row in grid.rows.values() if any(row[1:])]
    if len(rows) < 2:
        return grid
    width = max(map(len, rows))
    refuse_too_many(len(rows), width)
    for number, row in grid.rows.items():
        if (
            any(row[1:])
            and len(row) != len(rows[0])
            and (any(row[len(rows[0]) :]) or any(rows[0][len(row) :]))
        ):
            raise BadInput(
                f"Row {number} has {len(row)} cells under {len(rows[0])} headings. Write x in any gap."
            )
    columns = [[(row[i:] or [""])[0] for row in rows] for i in range(width)]
    columns = [column for column in columns if any(column)]
    columns[0][0] = "Machine"
    return Grid(dict(enumerate(columns, 1)), grid.separator, title=grid.title)
