"""The columns that say what a row's figures are of: which machine, which test, and when."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import BadInput
from ..records import Value
from ..text import listing
from . import figures, headings
from .columns import Column, called
from .date_column import holds_dates, read_dates
from .dates import Date
from .figures import NOT_RUN, is_figure
from .grid import tidy
from .scores import Options

_SUMMARY = re.compile(
    r"((grand |sub)?totals?:?|sum|average|avg\.?|median|(geo|geometric |harmonic |arithmetic )?mean"
    "|moyenne|summe|gesamt|durchschnitt|mittelwert|promedio|m\u00e9dia|totale"
    "|\u5e73\u5747|\u5408\u8a08|\u5408\u8ba1|\u0438\u0442\u043e\u0433\u043e|\u0441\u0440\u0435\u0434\u043d\u0435\u0435"
    r")( \(.*\))?",
    re.I,
)
# Under `Test`, these say how it went and not what it was.
_VERDICT = re.compile("pass(ed)?|ok|yes|done|valid|invalid|success|true|false|[\u2705\u2713\u2714]", re.I)
# Under `Model`, these are what was run, and other words may as well be the machine's make.
_NETWORK = re.compile(
    r"(?<![a-z])(llama|mi[sx]tral|qwen|gemma|deepseek|phi-?[0-9]|gpt|bert|resne(t|xt)|vgg|alexnet|inception"
    r"|(mobile|efficient|dense)net|yolo|whisper|stable.?diffusion|sdxl|q[2-8]_[0k])"
    r"|^(tiny|base|small|medium|large)(\.en|-v[0-9].*)?$",
    re.I,
)


class Test(NamedTuple):
    """What a row measured. It is empty where only the headings say that."""

    label: str
    params: tuple[tuple[str, Value], ...]


class Line(NamedTuple):
    """What one row of the table is of."""

    name: str
    test: Test
    date: Date | None
    trial: str


@dataclass
class Keys:
    lines: dict[int, Line]  # by row number
    columns: list[Column]  # those that the lines come from, and `unit`
    unit: Column | None  # the column that gives each row's unit


def find_keys(columns: list[Column], options: Options, remarks: list[str]) -> Keys:
    """Also drops the rows that are no measurements from the columns."""
    free = [c for c in columns if not c.is_called(options.value) and any(c.cells.values())]
    by = [column for heading in options.by for column in called(heading, free)]
    free = [column for column in free if column not in by]
    date = next(filter(holds_dates, free), None)
    unit = next((column for column in free if _holds_units(column, columns, options)), None)
    free = [column for column in free if column not in (date, unit)]
    is_long = bool(unit) and any(headings.VALUE.fullmatch(c.heading) for c in columns)
    names, tests = _names_and_tests(free, by, is_long, options)
    tests = [c for c in columns if c in tests or (c in by and c.is_worded(None) and not c.is_setting)]
    outer = [column for column in columns if column is names or column in tests]
    _drop_other_rows(columns, [*outer, date] if date else outer, options.unit, remarks)
    _fill_gaps(outer, free, by, remarks)
    numbers = list(columns[0].cells)
    machine = names.cells if names else dict.fromkeys(numbers, tidy(options.host or ""))
    label = {n: " ".join(column.cells[n] for column in tests) for n in numbers}
    rest = [column for column in free if column not in outer and not column.unit]
    when = read_dates(date, {n: (machine[n], label[n]) for n in numbers}, options, remarks) if date else {}
    params = [column for column in by if column not in tests]
    params += _parameters(rest, machine, label, when, is_long=bool(tests or by or options.host))
    test = {n: Test(label[n], tuple(filter(None, (_parameter(c, n) for c in params)))) for n in numbers}
    trial = _trial_column(rest, {n: (machine[n], test[n], when.get(n)) for n in numbers})
    if tests or params:
        remarks.append(f"Each row's test is told by: {', '.join(c.heading for c in (*tests, *params))}.")
    remarks += [
        f"Rows that differ in '{c.heading}' are ranked together. --by '{c.heading}' keeps them apart."
        for c in rest
        if headings.WORK.fullmatch(c.heading) and c.is_setting and c.varies and c not in params
    ]
    lines = {n: Line(machine[n], test[n], when.get(n), trial.cells[n] if trial else "") for n in numbers}
    return Keys(lines, [c for c in (*outer, *params, date if when else None, trial, unit) if c], unit)


def _holds_units(column: Column, columns: list[Column], options: Options) -> bool:
    """`Unit` may also head the names of machines, or the departments that own them."""
    if not headings.UNIT.fullmatch(column.heading) or column.has_figures(None):
        return False
    texts = set(filter(None, column.cells.values()))
    known = sum(bool(figures.known_unit(text)) or text == options.unit for text in texts)
    if column is columns[0]:
        return 2 * known > len(texts)  # among machines called a to h, one is no hour
    if texts == {options.unit}:
        return False  # --unit holds for every column, and this one adds nothing
    values = [c for c in columns if headings.VALUE.fullmatch(c.heading)]
    # Any other word, such as `points`, is a unit only where the figures have no other.
    has_other = options.unit or any(figures.own_unit(text) for c in values for text in c.cells.values())
    return bool(known or (values and not has_other))


def _names_and_tests(
    free: list[Column], by: list[Column], is_long: bool, options: Options
) -> tuple[Column | None, list[Column]]:
    """The column of machines, unless --host names the one; and those that name each row's test, if any do."""
    tests = [column for column in free if names_tests(column)]
    others = [column for column in free if column not in tests]
    machines = [column for column in others if _names_machines(column, options)]
    # Under any heading, the first column names the machines if it tells more of them apart.
    first, headed = others[:1], {text for column in machines[:1] for text in column.cells.values()}
    if first == free[:1] != [] and _may_name_machines(first[0], options) and not options.host:
        machines = first + machines if len(set(first[0].cells.values())) > len(headed) else machines
    for model in (column for column in others if headings.MODEL.fullmatch(column.heading)):
        # A column that comes first is the names, unless every machine is listed with several of its values.
        comes_first = bool(machines) and free.index(model) < free.index(machines[0])
        if options.host or (machines and _crosses(model, _filled_down(machines[0]), fully=comes_first)):
            tests.append(model)
    others = [column for column in others if column not in tests]
    if options.host:
        if any(c.is_worded(options.unit) and (c.varies or not (tests or by)) for c in machines):
            raise BadInput("This table names its machines itself. Leave --host out.")
        first = [c for c in others[:1] if c.is_worded(options.unit) and not c.is_description(options.unit)]
        return None, tests or ([] if by else first)
    if not (by or any(column.varies for column in tests) or (tests and is_long)):
        names = _name_column(others, tests, options)
        # After `llama 7B`, a column with one word may be anything, such as the model's size.
        has_models = len(names.cells) > 1 and any(headings.MODEL.fullmatch(test.heading) for test in tests)
        if (has_models or free[0] in tests) and not (names.varies or _names_machines(names, options)):
            raise _no_machines(tests)
        return names, []
    if not (machines := [column for column in machines if column not in tests]):
        raise _no_machines(tests or by)
    return machines[0], tests


def names_tests(column: Column) -> bool:
    if headings.TEST.fullmatch(column.heading):
        is_verdict = all(_VERDICT.fullmatch(text) or figures.is_gap(text) for text in column.cells.values())
        return column.is_worded(None) and not is_verdict
    if not headings.MODEL.fullmatch(column.heading):
        return False
    texts = set(filter(None, column.cells.values()))
    return 2 * sum(bool(_NETWORK.search(text)) for text in texts) >= len(texts)


def _names_machines(column: Column, options: Options) -> bool:
    heading = column.heading
    return (
        bool(headings.NAMES.fullmatch(heading) or headings.MORE_NAMES.fullmatch(heading))
        and not (headings.MODEL.fullmatch(heading) or column.is_description(options.unit))
        and set(column.cells.values()) != {"auto"}
        and not column.has_fractions
    )


def _is_name(column: Column, options: Options) -> bool:
    is_reading = headings.INCIDENTAL.fullmatch(column.heading) and any(
        map(figures.own_unit, column.cells.values())
    )
    return column.is_worded(options.unit) and not (is_reading or column.is_description(options.unit))


def _may_name_machines(column: Column, options: Options) -> bool:
    return _is_name(column, options) and not (column.is_setting or headings.MODEL.fullmatch(column.heading))


def _name_column(columns: list[Column], tests: list[Column], options: Options) -> Column:
    headed = [column for column in columns if headings.NAMES.fullmatch(column.heading)]
    if headed and _is_compared(columns[0], headed[0], options):
        return columns[0]
    columns = [column for column in columns if not (headed and column.is_setting)]
    headed.sort(key=lambda column: column is not columns[0] and column.is_description(options.unit))
    if not (likely := headed + [column for column in columns if _is_name(column, options)]):
        if tests:
            raise _no_machines(tests)
        raise BadInput(
            "No column names the machines. Put their names first, under the heading 'Host', or add "
            "--host NAME if all rows are of one."
        )
    return columns[0] if columns[0] in likely else likely[0]


def _is_compared(first: Column, machines: Column, options: Options) -> bool:
    """Whether a first column such as `Framework` names the rows, which the machines' names cannot."""
    rows = len(first.cells)
    is_setting = headings.SETTING.fullmatch(first.heading) and _is_name(first, options)
    return bool(is_setting) and len(set(first.cells.values())) == rows > len(set(machines.cells.values()))


def _no_machines(tests: list[Column]) -> BadInput:
    return BadInput(
        f"Its rows are tests, by {listing(repr(column.heading) for column in tests)}, and no column is "
        "headed 'Host', 'GPU' or the like. Add --host NAME if all are of one machine, or --transpose if "
        "each machine has a column."
    )


def _crosses(column: Column, machine: Mapping[int, Hashable], fully: bool) -> bool:
    """Whether a machine is listed with several of its values, and a value with several machines.

    With `fully`, that must hold for every machine.
    """
    pairs = {(machine[number], text) for number, text in column.cells.items() if text}
    values, machines = Counter(name for name, _ in pairs), Counter(text for _, text in pairs)
    has_several = (all if fully else any)(n > 1 for n in values.values())
    return has_several and any(n > 1 for n in machines.values())


def _filled_down(column: Column) -> dict[int, str]:
    last = ""
    return {number: (last := text or last) for number, text in column.cells.items()}


def _drop_other_rows(
    columns: list[Column], outer: list[Column], unit: str | None, remarks: list[str]
) -> None:
    """Drop totals and averages, and a row of units under the headings after taking its units."""
    for place, number in enumerate(list(columns[0].cells)):
        names = [column.cells[number] for column in outer]
        texts = [column.cells[number].strip("()[]") for column in columns] if place == 0 else []
        is_unnamed = all(name.lower() in ("", "-", "unit", "units") for name in names)
        if texts and outer and is_unnamed and not any(map(is_figure, texts)):
            for column, text in zip(columns, texts, strict=True):
                if text.lower() in NOT_RUN:
                    continue
                if unit and column not in outer and text != unit and not figures.known_unit(text):
                    raise column.refuse(
                        number, "could be a unit or more of the heading. Move it into the heading."
                    )
                column.unit = figures.known_unit(text) or text
        elif total := _total(outer, number):
            remarks.append(f"Left out row {number}, '{total}', which is no machine.")
        else:
            continue
        for column in columns:
            del column.cells[number]
    if not columns[0].cells:
        raise BadInput("It has no row of a machine. Add a row for each.")


def _total(outer: list[Column], number: int) -> str | None:
    """Under `Metric`, `mean` is one of the things that were measured."""
    texts = (column.cells[number] for column in outer if "metric" not in column.heading.lower())
    return next(filter(_SUMMARY.fullmatch, texts), None)


def _fill_gaps(outer: list[Column], free: list[Column], by: list[Column], remarks: list[str]) -> None:
    """Where a machine has several rows, its name is often written in the first alone."""
    inner = [c for c in (*by, *free) if c not in outer and (c in by or headings.WORK.fullmatch(c.heading))]
    levels = outer + inner[:1] if len(outer) == 1 else outer
    filled = {column: _filled_down(column) for column in levels[:-1]}
    spare = next((c for c in free if c not in outer and headings.NAMES.fullmatch(c.heading)), None)
    for number in list(outer[0].cells) if outer else ():
        is_leading = True
        for column in outer:
            if column.cells[number]:
                is_leading = False
            elif is_leading and column in filled and filled[column][number] and levels[-1].cells[number]:
                column.cells[number] = filled[column][number]
                remarks.append(f"An empty cell under '{column.heading}' was read as the one above it.")
            elif column.is_called("name") and spare and spare.cells[number]:
                column.cells[number] = spare.cells[number]
                remarks.append(f"A row without a name is called after its '{spare.heading}'.")
            else:
                raise BadInput(f"Row {number}, column '{column.heading}' is empty. Give the row a name.")


def _parameters(
    columns: list[Column],
    machine: dict[int, str],
    label: dict[int, str],
    when: dict[int, Date],
    is_long: bool,
) -> list[Column]:
    """The columns, such as `Precision` and `Threads`, without which different tests would pass for one."""
    # By day, since a program may stamp each test of one session with its own time.
    about = {n: (machine[n], label[n], when[n].stamp[:8] if when else "") for n in machine}
    found = []
    for column in (column for column in columns if column.is_setting):
        if headings.WORK.fullmatch(column.heading):
            if is_long or column.differs_within(machine):
                found.append(column)
        elif column.differs_within(about) and (is_long or _crosses(column, machine, fully=True)):
            found.append(column)
    return found


def _parameter(column: Column, number: int) -> tuple[str, Value] | None:
    if not (text := column.cells[number]):
        return None
    name = "_".join(re.findall(r"[^\W_]+", column.heading.lower())) or "setting"
    return name, int(whole[1]) if (whole := re.fullmatch(r"([0-9]{1,15})(\.0)?", text)) else text


def _trial_column(columns: list[Column], about: Mapping[int, Hashable]) -> Column | None:
    return next((c for c in columns if c.numbers_trials and c.differs_within(about)), None)
