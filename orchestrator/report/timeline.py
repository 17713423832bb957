"""A cell's steps and sensor readings, thinned to fit the page without losing their extremes."""

from collections.abc import Sequence

from ..records import Cell, Json, Status, Trial
from .matrix import Entry
from .wording import is_number

SENSORS = ("temperature_c", "clock_mhz", "power_w", "fan_pct", "load_pct")
POINTS_IN_ALL = 450_000
MOST_PER_LINE, ENOUGH_PER_LINE, LEAST_PER_LINE = 300, 30, 6

Line = tuple[str, str, Sequence[float], Sequence[float | None]]  # panel, device, times, readings


def rounded(value: float | None, digits: int = 3) -> float | None:
    if value is None or not is_number(value):
        return None
    short = float(f"{value:.{digits}g}")
    return int(short) if short.is_integer() else short


def extremes(values: Sequence[float | None], most: int) -> list[int]:
    """The indexes of about `most` values: both ends, and the lowest and highest of each stretch."""
    if len(values) <= most:
        return list(range(len(values)))
    kept = {0, len(values) - 1}
    width = -(-len(values) // max(1, most // 2 - 1))
    for start in range(0, len(values), width):
        stretch = values[start : start + width]
        known = [value for value in stretch if value is not None]
        if known:
            kept.update((start + stretch.index(min(known)), start + stretch.index(max(known))))
        if len(known) < len(stretch):
            kept.add(start + stretch.index(None))  # a gap stays a gap
    return sorted(kept)


def of(entry: Entry, entries_in_all: int) -> list[Json]:
    """Every trial if the page has room, else the one that tells most."""
    spans = entry.result.throttle.spans
    traced = [(trial, lines) for trial in entry.cell.trials if (lines := _lines(entry.cell, trial))]
    if not traced:
        return []
    room = POINTS_IN_ALL // entries_in_all
    if room < ENOUGH_PER_LINE * sum(len(lines) for _, lines in traced):
        traced = [max(traced, key=lambda pair: _interest(pair[0], spans.get(pair[0].number, [])))]
    most = min(MOST_PER_LINE, max(LEAST_PER_LINE, room // sum(len(lines) for _, lines in traced)))
    return [_trace(trial, lines, spans.get(trial.number, []), most) for trial, lines in traced]


def _interest(trial: Trial, throttled: Sequence[Sequence[float]]) -> tuple[bool, float, int]:
    return trial.status is not Status.OK, sum(stop - start for start, stop in throttled), trial.number


def _lines(cell: Cell, trial: Trial) -> list[Line]:
    lines: list[Line] = []
    if steps := [step for step in trial.steps if step[1] and step[1] > 0]:
        rates = [(items or 1) / seconds for _, seconds, items in steps]
        lines.append(("rate", "", [step[0] for step in steps], rates))
    cards = [f"gpu{index}" for index in cell.gpu_indexes]
    for device in ["cpu", *cards]:
        series = trial.samples.get(device) or {}
        for sensor in ("load_pct",) if cards and device == "cpu" else SENSORS:
            readings = series.get(sensor) or []
            if readings.count(None) < len(readings):
                lines.append((sensor, device, trial.samples["t"], readings))
    return lines


def _trace(trial: Trial, lines: list[Line], throttled: Sequence[Sequence[float]], most: int) -> Json:
    start = min(times[0] for _, _, times, _ in lines)
    seconds = max(times[-1] for _, _, times, _ in lines) - start
    places = 3 if seconds < 2 else 2 if seconds < 20 else 1
    thinned = []
    for panel, device, times, readings in lines:
        kept = extremes(readings, most)
        offsets = [round(times[i] - start, places) for i in kept]
        thinned.append([panel, device, offsets, [rounded(readings[i], 4) for i in kept]])
    return {
        "trial": trial.number,
        "seconds": round(seconds, places),
        "lines": thinned,
        "throttled": [[round(edge - start, places) for edge in span] for span in throttled],
    }
