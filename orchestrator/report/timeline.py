"""A cell's steps and sensor readings, thinned to fit the page without losing their extremes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..analysis import sampled
from ..records import Cell, Json, Status, Trial
from . import nodes
from .matrix import Entry
from .wording import rounded

SENSORS = ("temperature_c", "clock_mhz", "power_w", "fan_pct", "load_pct")
ABSURD = 1e15
POINTS_IN_ALL = 360_000
MOST_PER_LINE, ENOUGH_PER_LINE, LEAST_PER_LINE = 300, 30, 6

Line = tuple[str, str, Sequence[float], Sequence[float | None]]  # panel, device, times, readings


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


def of(entry: Entry, entries_in_all: int, scrub: Callable[[str], str]) -> list[Json]:
    """Every trial if the page has room, else the one that tells most."""
    cell, spans = entry.cell, entry.result.throttle.spans
    trials = [trial for trial in cell.trials if trial.steps or trial.samples]
    if not trials:
        return []
    telling = max(trials, key=lambda trial: _interest(trial, spans.get(trial.number, [])))
    others = {name: scrub(name) for name in nodes.drawn(cell, entry.result.throttle.evidence)}
    traced = [(telling, _lines(cell, telling, others))]
    room = POINTS_IN_ALL // entries_in_all // max(1, len(traced[0][1]))  # for one line of all trials
    if room >= ENOUGH_PER_LINE * len(trials):
        traced = [(trial, _lines(cell, trial, others)) for trial in trials]
    most = min(MOST_PER_LINE, max(LEAST_PER_LINE, room // len(traced)))
    return [_trace(trial, lines, spans.get(trial.number, []), most) for trial, lines in traced if lines]


def _interest(trial: Trial, throttled: Sequence[Sequence[float]]) -> tuple[bool, float, int]:
    return trial.status is not Status.OK, sum(stop - start for start, stop in throttled), trial.number


def _lines(cell: Cell, trial: Trial, other_nodes: dict[str, str]) -> list[Line]:
    lines: list[Line] = []
    if steps := [step for step in trial.steps if step[1] > 0 and abs(step[0]) < ABSURD]:
        rates = [items / seconds for _, seconds, items in steps]
        lines.append(("rate", "", [step[0] for step in steps], _numbers(rates)))
    lines += _sensor_lines(trial.samples, sampled.devices(cell))
    asked = [f"gpu{index}" for index in cell.gpu_indexes] or ["cpu"]
    for name, shown in other_nodes.items():
        node = nodes.record(trial, name)
        ours, theirs = (_numbers(span)[:1] for span in (trial.span, node.get("span")))
        if ours and theirs and ours[0] is not None and theirs[0] is not None:
            shift = ours[0] - theirs[0]  # each node has a clock of its own
            lines += [
                (sensor, f"{shown} {device}", [at + shift for at in times], readings)
                for sensor, device, times, readings in _sensor_lines(
                    sampled.mapping(node.get("samples")), asked
                )
                if device in asked
            ]
    return lines


def _sensor_lines(samples: Json, working: list[str]) -> list[Line]:
    lines: list[Line] = []
    times = _numbers(samples.get("t"))
    if None in times:
        return lines
    for device in dict.fromkeys([*working, "cpu"]):
        series = sampled.mapping(samples.get(device))
        for sensor in SENSORS if device in working else ("load_pct",):
            readings = _numbers(series.get(sensor))
            if readings.count(None) < len(readings) == len(times):
                lines.append((sensor, device, times, readings))
    return lines


def _numbers(values: object) -> list[Any]:
    """Samples come from a host, so whatever is not a number is a gap."""
    listed = sampled.listing(values)
    with suppress(TypeError, OverflowError):
        if sum(map(abs, listed)) < ABSURD:  # the usual case, and much quicker
            return listed
    return [sampled.number(value) for value in listed]


def _trace(trial: Trial, lines: list[Line], throttled: Sequence[Sequence[float]], most: int) -> Json:
    """Times are whole milliseconds from the trial's start, which are short and quick to write."""
    start = min(times[0] for _, _, times, _ in lines)
    thinned: list[list[Any]] = []
    for panel, device, times, readings in lines:
        kept = extremes(readings, most)
        values = [readings[i] for i in kept]
        if panel == "rate":  # sensors come rounded
            values = [rounded(value, 4) for value in values]
        thinned.append([panel, device, [int((times[i] - start) * 1000) for i in kept], values])
    return {
        "trial": trial.number,
        "ms": max(offsets[-1] for _, _, offsets, _ in thinned),
        "lines": thinned,
        "throttled": [[int((edge - start) * 1000) for edge in span] for span in throttled],
    }
