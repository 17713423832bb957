"""The host's own sensors: the processor's temperature, clock, energy, throttle counters and fans."""

from __future__ import annotations

import re

from ...protocol import series
from .. import sysfs
from ..sysfs import CPUS

MOST_CLOCKS = 16  # a read may interrupt the CPU that it asks about
SHORTEST_ENERGY_S = 0.02  # an energy counter moves about once a millisecond
CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "apm_xgene")
ZONES = r"(?i)x86_pkg_temp|(cpu|soc)[-_0-9a-z]*[-_]therm(al)?"

SENSORS: list[type[Sensor]] = []


class Sensor:
    """Every subclass is sampled. What it reads is stored under "cpu", as series of protocol/series.py."""

    def __init_subclass__(cls) -> None:
        SENSORS.append(cls)

    def __init__(self, cores: list[list[int]]) -> None:
        """Finds the files to read, once for a job. `cores` has the CPUs of each core that a trial may use."""

    def read(self, seconds: float, busy: list[int]) -> dict[str, float | None]:
        """Readings by series. The last call was `seconds` ago, and the `busy` CPUs have worked since."""
        raise NotImplementedError


class Thermometer(Sensor):
    """The hottest package. Board chips and drives have sensors too, and are left out."""

    def __init__(self, cores: list[list[int]]) -> None:
        self.paths = []
        chips = sysfs.find("/sys/class/hwmon/hwmon*") + sysfs.find("/sys/class/hwmon/hwmon*/device")
        for chip in (chip for chip in chips if sysfs.read(f"{chip}/name") in CHIPS):
            labels = {
                path: sysfs.read(path[:-5] + "label") or "" for path in sysfs.find(f"{chip}/temp*_input")
            }
            # Tctl is for fan control, and on some Ryzens reads up to 27 C above Tdie.
            for wanted in ("Package id", "Physical id", "Tdie", "Tctl", ""):
                if paths := [path for path, label in labels.items() if label.startswith(wanted)]:
                    self.paths += paths
                    break
        if not self.paths:
            zones = sysfs.find("/sys/class/thermal/thermal_zone*")
            self.paths = [f"{z}/temp" for z in zones if re.fullmatch(ZONES, sysfs.read(f"{z}/type") or "")]

    def read(self, seconds: float, busy: list[int]) -> dict[str, float | None]:
        return {series.TEMPERATURE: self.hottest()}

    def hottest(self) -> float | None:
        return max((value for value in _numbers(self.paths, 1e3) if 0 < value < 150), default=None)

    def limit(self) -> float | None:
        critical = [path[:-5] + "crit" for path in self.paths if path.endswith("_input")]
        return min(filter(None, _numbers(critical, 1e3)), default=None)


class Clock(Sensor):
    """The mean clock of the busy CPUs. That of an idle one says nothing about the work."""

    def __init__(self, cores: list[list[int]]) -> None:
        paths = {cpu: f"{CPUS}/cpu{cpu}/cpufreq/scaling_cur_freq" for core in cores for cpu in core}
        self.paths = {cpu: path for cpu, path in paths.items() if sysfs.exists(path)}

    def read(self, seconds: float, busy: list[int]) -> dict[str, float | None]:
        paths = [self.paths[cpu] for cpu in busy if cpu in self.paths] or list(self.paths.values())
        clocks = list(filter(None, _numbers(paths[:: -(-len(paths) // MOST_CLOCKS) or 1], 1e3)))
        return {series.CLOCK: sum(clocks) / len(clocks) if clocks else None}


class EnergyMeter(Sensor):
    """The RAPL packages. Cores lie inside them, and psys and the MMIO interface repeat them."""

    def __init__(self, cores: list[list[int]]) -> None:
        zones = sysfs.find("/sys/class/powercap/intel-rapl:*")
        self.zones = [zone for zone in zones if (sysfs.read(f"{zone}/name") or "").startswith("package")]
        self.counters = [
            Counter(f"{z}/energy_uj", sysfs.number(f"{z}/max_energy_range_uj")) for z in self.zones
        ]

    def read(self, seconds: float, busy: list[int]) -> dict[str, float | None]:
        microjoules = [counter.rise() or 0 for counter in self.counters]
        # A counter that stands still is a guest's dummy, not a processor that draws nothing.
        known = microjoules and all(microjoules) and seconds >= SHORTEST_ENERGY_S
        return {series.POWER: sum(microjoules) / 1e6 / seconds if known else None}

    def limit(self) -> float | None:
        caps = [sysfs.number(f"{zone}/constraint_0_power_limit_uw", 1e6) or 0 for zone in self.zones]
        return sum(caps) if caps and all(caps) else None

    def readable(self) -> bool | None:
        return (
            all(sysfs.number(counter.path) is not None for counter in self.counters) if self.zones else None
        )


class ThrottleCounters(Sensor):
    def __init__(self, cores: list[list[int]]) -> None:
        # Every CPU of a package repeats its count, and both threads of a core repeat the core's.
        packages = {sysfs.read(f"{CPUS}/cpu{c[0]}/topology/physical_package_id"): c[0] for c in cores[::-1]}
        paths = [f"{CPUS}/cpu{cpu}/thermal_throttle/package_throttle_count" for cpu in packages.values()]
        paths += [f"{CPUS}/cpu{core[0]}/thermal_throttle/core_throttle_count" for core in cores]
        self.counters = [Counter(path) for path in paths if sysfs.exists(path)]

    def read(self, seconds: float, busy: list[int]) -> dict[str, float | None]:
        events = [rise for rise in map(Counter.rise, self.counters) if rise is not None]
        return {series.THROTTLES: max(events) / seconds if events else None}


class Fan(Sensor):
    def __init__(self, cores: list[list[int]]) -> None:
        labels = sysfs.find("/sys/class/hwmon/hwmon*/fan*_label")
        self.paths = [p[:-5] + "input" for p in labels if re.search("(?i)cpu|proc", sysfs.read(p) or "")]

    def read(self, seconds: float, busy: list[int]) -> dict[str, float | None]:
        return {series.FAN_RPM: max(_numbers(self.paths), default=None)}


class Counter:
    """A file with a number that only grows, unless it wraps or is reset."""

    def __init__(self, path: str, wraps_at: float | None = None) -> None:
        self.path, self.wraps_at, self.root = path, wraps_at or 0, sysfs.root()
        self.last: float | None = None

    def rise(self) -> float | None:
        before, self.last = self.last, sysfs.number(self.path, 1, self.root)
        if before is None or self.last is None:
            return None
        if self.last >= before:
            return self.last - before
        # A wrap lands just past the end. A longer way round means that the counter was reset.
        wrapped = self.last - before + self.wraps_at
        return wrapped if 0 <= wrapped < self.wraps_at / 2 else None


def _numbers(paths: list[str], divisor: float = 1) -> list[float]:
    """The numbers in those of the files that can be read."""
    if not paths:  # as in most virtual machines
        return []
    root = sysfs.root()
    return [value for value in (sysfs.number(path, divisor, root) for path in paths) if value is not None]
