"""A cron expression, limited to the syntax that every cron and systemd can follow."""

import re
from collections.abc import Iterable
from datetime import datetime
from itertools import islice

from cronsim import CronSim, CronSimError

from ..errors import BadInput

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = ("Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat")
_LONGEST = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_VALUE = "(?:[0-9]{1,2}|[A-Za-z]{3})"
# cronsim also knows L, # and 5/10, which Debian's cron refuses or reads otherwise.
_PORTABLE_TERM = re.compile(rf"{_VALUE}|(?:\*|{_VALUE}-{_VALUE})(?:/[0-9]{{1,2}})?")


class Expression:
    def __init__(self, text: str) -> None:
        fields = _SHORTHANDS.get(text.strip().lower(), text).split()
        self.text = " ".join(fields)
        try:
            if len(fields) != 5:
                raise CronSimError("it needs five fields")
            for term in ",".join(fields).split(","):
                if not _PORTABLE_TERM.fullmatch(term):
                    raise CronSimError(f"{term!r} is not a value, a range, or a step such as */2 or 1-9/2")
            self._fields = CronSim(self.text, datetime.now())
            if next(self._fields, None) is None:
                raise CronSimError("that day never comes")
        except CronSimError as error:
            raise BadInput(
                f"The schedule {text!r} is not valid: {str(error).lower()}. Write minute, hour, day of "
                'month, month and day of week, as in "0 3 * * *" for 03:00 every night.'
            ) from None

    def times_after(self, time: float, count: int) -> list[float]:
        """The next `count` times that are due, in this machine's time zone as in cron and systemd."""
        return [due.timestamp() for due in islice(CronSim(self.text, datetime.fromtimestamp(time)), count)]

    def on_calendar(self) -> list[str]:
        """The schedule as systemd's OnCalendar= values.

        Given both a day of the month and a day of the week, systemd wants both to match, and cron either
        (unless one starts with `*`). So that case takes two lines.
        """
        fields = self._fields
        weekdays = {day % 7 for day in fields.weekdays if isinstance(day, int)}
        names = "" if len(weekdays) == 7 else ",".join(_WEEKDAYS[day] for day in sorted(weekdays)) + " "
        months, days = _listed(fields.months, 12), _listed(fields.days, 31)
        clock = f"{_listed(fields.hours, 24)}:{_listed(fields.minutes, 60)}:00"
        if fields.day_and:
            return [f"{names}*-{months}-{days} {clock}"]
        lines = [f"{names}*-{months}-* {clock}"]
        if any(day <= _LONGEST[month - 1] for day in fields.days for month in fields.months):
            lines.append(f"*-{months}-{days} {clock}")
        return lines


def _listed(values: Iterable[int], possible: int) -> str:
    ordered = sorted(values)
    return "*" if len(ordered) == possible else ",".join(f"{value:02d}" for value in ordered)
