"""The rules that say, sample by sample, why a device ran slower than it could."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from ..records import Json
from .sampled import Window, known, number

CLOCK_DROP = 0.10  # less is ordinary boost decay
DEEP_CLOCK_DROP = 0.20  # needed against a rated clock, which few cards hold, or while at the power limit
HOT_GPU_C, HOT_CPU_C, HOT_SPOT_C = 80, 90, 100  # or this near to the device's own limit:
MARGIN_C = 5
AT_POWER_LIMIT = 0.97
HEAVY_LOAD_PCT = 80  # lighter work does not call for a card's top clock
QUOTA_DENIED_PCT = 5  # threads that just fit their quota still wait a little

Marks = list[list[float]]  # for each window and sample, the part of its time that was slowed


@dataclass(slots=True)
class Slowdown:
    kind: str
    device: str
    marks: Marks
    cause: str = ""  # for the evidence, where the readings do not say it all
    fault: bool = True  # all but an ordinary power cap
    hardware: bool = False  # an emergency measure, worth telling however rare
    counted: bool = False  # by a counter, which a sample cannot catch at an odd moment
    full_clock: float | None = None


# What NVIDIA's driver reports, gravest first.
_REASONS = [
    ("hw_thermal_pct", "thermal", "hardware thermal slowdown"),
    ("power_brake_pct", "power", "hardware power brake (check the power supply and its cables)"),
    ("hw_slowdown_pct", "power", "hardware slowdown"),
    ("sw_thermal_pct", "thermal", "the driver reported thermal slowdown"),
]


class Device:
    """One device's samples over a cell's trials, with its entry in the probe."""

    def __init__(self, name: str, facts: Json, windows: list[Window]) -> None:
        self.name, self.facts, self.windows = name, facts, windows
        self._columns: dict[str, list[list[float | None]]] = {}

    def columns(self, series: str) -> list[list[float | None]]:
        if series not in self._columns:
            self._columns[series] = [window.column(self.name, series) for window in self.windows]
        return self._columns[series]

    def peak(self, series: str) -> float:
        return max((max(filter(None, column), default=0) for column in self.columns(series)), default=0)

    def fact(self, key: str) -> float | None:
        value = number(self.facts.get(key))
        return value if value and value > 0 else None

    def has(self, series: str) -> bool:
        """Whether it was read for most of the time: a card lost early cannot be cleared."""
        read = sum(len(column) - column.count(None) for column in self.columns(series))
        return read * 2 > sum(map(len, self.windows))

    @property
    def hot_c(self) -> float:
        limit = self.fact("temperature_limit_c")
        if self.name == "cpu":
            return limit - MARGIN_C if limit else HOT_CPU_C
        return min(HOT_GPU_C, limit - MARGIN_C) if limit else HOT_GPU_C

    @property
    def hot_spot_c(self) -> float:
        return (self.fact("hotspot_limit_c") or HOT_SPOT_C + MARGIN_C) - MARGIN_C

    @property
    def got_hot(self) -> bool:
        return self.peak("temperature_c") >= self.hot_c or self.peak("hotspot_c") >= self.hot_spot_c

    @property
    def reports_heat(self) -> bool:
        return self.has("sw_thermal_pct") or self.has("throttles_per_s")

    @property
    def worked_cool(self) -> bool:
        """Whether its own samples show the clock that it holds when heat plays no part."""
        clocks = self.working_clocks()
        least = (best_clock(clocks) or 0) * (1 - CLOCK_DROP)  # with no load sensor, a lower one may be idle
        rows = zip(
            clocks,
            self.at_least("temperature_c", self.hot_c - MARGIN_C),
            self.at_least("hotspot_c", self.hot_spot_c - MARGIN_C),
            strict=True,
        )
        samples = (sample for row in rows for sample in zip(*row, strict=True))
        return sum((clock or 0) > least and not warm and not spot for clock, warm, spot in samples) >= 3

    @property
    def rating(self) -> float | None:
        """The clock to hold it against if it was hot from the first sample."""
        if self.name == "cpu":  # AMD's and Arm's state no base clock
            return self.fact("base_clock_mhz") or (None if self.reports_heat else self.fact("max_clock_mhz"))
        return None if self.reports_heat else self.fact("max_clock_mhz")

    @property
    def worked_hard(self) -> bool:
        return self.name == "cpu" or not self.has("load_pct") or self.peak("load_pct") >= HEAVY_LOAD_PCT

    def doubt(self) -> str | None:
        """Why finding no slowdown does not clear it."""
        if self.reports_heat:
            return None
        if not self.has("temperature_c"):
            return f"no sensor of {self.name} could tell"
        if not self.got_hot:
            return None
        heat = f"{self.name} reached {self.peak('temperature_c'):.0f} C"
        best = best_clock(self.working_clocks())
        if not best or not self.has("clock_mhz"):
            return f"{heat}, and its clock under load is not known"
        if self.worked_cool or (self.rating and best > self.rating * (1 - CLOCK_DROP)):
            return None
        if not self.rating:
            return f"{heat} at {best:.0f} MHz, and the clock that it holds when cool is not known"
        return None if self.worked_hard else f"{heat} at {best:.0f} MHz, under too light a load to tell"

    def working_clocks(self) -> list[list[float | None]]:
        """The clock while it worked. A device that idles, before, between or after, lowers it by itself."""
        effort, part = "load_pct", 0.75 if self.name == "cpu" else 0.5
        if not self.peak(effort):  # older AMD kernels give no load
            effort, part = "power_w", 1 / 3
        least = self.peak(effort) * part
        found = []
        for window, clocks, loads in zip(
            self.windows, self.columns("clock_mhz"), self.columns(effort), strict=True
        ):
            working = [
                clock if clock and (load is None or load >= least) else None
                for clock, load in zip(clocks, loads or [None] * len(clocks), strict=False)
            ][: window.inside]
            found.append(working + [None] * (len(window) - len(working)))
        return found

    def at_least(self, series: str, level: float, among: Marks | None = None) -> Marks:
        marks = [
            [float(value is not None and value >= level) for value in column] or [0.0] * len(window)
            for window, column in zip(self.windows, self.columns(series), strict=True)
        ]
        return marks if among is None else _both(marks, among)

    def flagged(self, series: str) -> Marks:
        return [
            [min(max(value or 0, 0) / 100, 1) for value in column] or [0.0] * len(window)
            for window, column in zip(self.windows, self.columns(series), strict=True)
        ]


def slowdowns(device: Device) -> Iterator[Slowdown]:
    """Every candidate, gravest first. Whether one lasted long enough is for the caller to say."""
    yield from _reported(device)
    yield from _hot_and_slow(device)
    yield from _power_capped(device)


def quota(cpu: Device) -> Iterator[Slowdown]:
    if cpu.peak("quota_denied_pct") >= QUOTA_DENIED_PCT:
        cause = (
            f"the work wanted more than its CPU quota of {cpu.peak('quota_cores'):g} cores and had to wait"
        )
        yield Slowdown(
            "quota", "cpu", cpu.at_least("quota_denied_pct", QUOTA_DENIED_PCT), cause, counted=True
        )


def _reported(device: Device) -> Iterator[Slowdown]:
    if device.name == "cpu":
        if device.peak("throttles_per_s"):
            marks = device.at_least("throttles_per_s", 1e-9)
            yield Slowdown("thermal", "cpu", marks, "the processor's throttle counter rose", counted=True)
        return
    for series, kind, cause in _REASONS:
        if device.peak(series):
            # The plain hardware slowdown stands for heat or power; old cards do not say which.
            hot = series == "hw_slowdown_pct" and device.peak("temperature_c") >= device.hot_c + MARGIN_C
            hardware = series != "sw_thermal_pct"
            yield Slowdown(
                "thermal" if hot else kind, device.name, device.flagged(series), cause, True, hardware
            )


def _hot_and_slow(device: Device) -> Iterator[Slowdown]:
    """Most devices report no reason. Heat and a low clock, together and under load, are one."""
    if not device.got_hot:
        return
    clocks = device.working_clocks()
    best = best_clock(clocks)
    if not best:
        return
    # Hot from the first sample, it never shows its full clock, and only its rating can tell.
    rated = device.rating or 0
    if rated and (not device.worked_hard or device.worked_cool):
        rated = 0
    limit, is_cpu = device.fact("power_limit_w"), device.name == "cpu"
    rows = zip(
        clocks,
        device.at_least("temperature_c", device.hot_c),
        device.at_least("temperature_c", device.hot_c + (0 if is_cpu else MARGIN_C)),
        device.at_least("hotspot_c", device.hot_spot_c),
        device.at_least("power_w", AT_POWER_LIMIT * limit if limit else float("inf")),
        device.flagged("power_cap_pct"),
        strict=True,
    )
    has_base = is_cpu and device.fact("base_clock_mhz")

    def slowed(
        clock: float | None, hot: float, very_hot: float, spot: float, at_limit: float, capped: float
    ) -> float:
        # Healthy cards work at a little over 80 C, and there a power limit explains any clock.
        if not clock or capped or not (very_hot or spot or (hot and not at_limit)):
            return 0.0
        within_reach = has_base or (not is_cpu and (very_hot or spot) and not at_limit)
        by_rating = rated * (1 - (CLOCK_DROP if within_reach else DEEP_CLOCK_DROP))
        return float(clock <= max(best * (1 - (DEEP_CLOCK_DROP if at_limit else CLOCK_DROP)), by_rating))

    marks = [list(map(slowed, *row)) for row in rows]
    fell = min(known(clock for row in clocks for clock in row)) <= best * (1 - CLOCK_DROP)
    yield Slowdown("thermal", device.name, marks, full_clock=best if fell else rated)


def _power_capped(device: Device) -> Iterator[Slowdown]:
    limit = device.fact("power_limit_w")
    cause = f"held at its power limit of {limit:.0f} W" if limit else "held at its power limit"
    if device.name != "cpu" and device.has("power_cap_pct"):
        if device.peak("power_cap_pct"):
            # Some drivers also set this flag on a card that idles.
            busy = device.at_least("load_pct", 1) if device.has("load_pct") else None
            marks = device.flagged("power_cap_pct")
            yield Slowdown("power", device.name, _both(marks, busy) if busy else marks, cause, fault=False)
    elif limit and device.peak("power_w") >= AT_POWER_LIMIT * limit:
        slow = None
        if device.name == "cpu":  # its limit is what ends every boost; only a clock below base is news
            base = (device.fact("base_clock_mhz") or 0) * (1 - CLOCK_DROP)
            slow = [[float((clock or base) < base) for clock in row] for row in device.working_clocks()]
        marks = device.at_least("power_w", AT_POWER_LIMIT * limit, slow)
        yield Slowdown("power", device.name, marks, cause, fault=False)


def best_clock(clocks: list[list[float | None]]) -> float | None:
    """The middle of the three highest, so that one spike is not taken for the clock that it can hold."""
    values = sorted(known(clock for row in clocks for clock in row))
    return (median(values[-3:]) if len(values) > 10 else values[-1]) if values else None


def _both(first: Marks, second: Marks) -> Marks:
    return [[a * b for a, b in zip(*rows, strict=True)] for rows in zip(first, second, strict=True)]
