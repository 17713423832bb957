"""The column that says when each row was measured."""

import re
import time
from collections.abc import Hashable, Mapping
from dataclasses import replace

from ..text import day
from . import dates, headings
from .columns import Column
from .dates import Date
from .figures import is_figure
from .scores import Options

_MOST_AHEAD = 2 * 86400  # today's date in any other zone


def holds_dates(column: Column) -> bool:
    if not headings.DATE.fullmatch(column.heading):
        return False
    if re.search("date|stamp", column.heading, re.I):
        return True
    # A plain number under `Time` is a time.
    return any(not is_figure(text) and dates.is_date(text) for text in column.cells.values())


def read_dates(
    column: Column, about: Mapping[int, Hashable], options: Options, remarks: list[str]
) -> dict[int, Date]:
    """Every row's date, or none. A doubt matters only where dates are what tells two rows apart."""
    order, found = options.date_order or dates.order_of(column.cells.values()), {}
    # An empty cell, a year or a word makes no history of two machines with one name.
    days = {n: text for n, text in column.cells.items() if re.search(r"[0-9]{5}|[0-9]\W+\w|\w\W+[0-9]", text)}
    for number, text in column.cells.items():
        try:
            date, problem = dates.read(text, order), "is not a date. Write it as in 2026-03-01."
        except dates.Ambiguous:
            date, problem = None, "could start with the day or the month. Add --date-order dmy or mdy."
        if date:
            found[number] = date
        elif replace(column, cells=days).differs_within(about):
            raise column.refuse(number, problem)
        else:
            remarks.append(f"The dates stay notes. {column.refuse(number, problem)}")
            return {}
    _refuse_future(column, found)
    return found


def _refuse_future(column: Column, found: dict[int, Date]) -> None:
    now = time.time()
    for number, date in found.items():
        if date.epoch > now + _MOST_AHEAD:
            raise column.refuse(
                number,
                f"is in the future (today is {day(now)}), so it would hide every later figure. "
                "Correct it, or rename the column if it is not the day of the measurement.",
            )
