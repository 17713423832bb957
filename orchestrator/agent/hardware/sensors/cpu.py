"""The processor's own sensors: temperature, clock, energy, throttle counters and fans."""

from __future__ import annotations

import re
from typing import Any

from .. import sysfs

CPUS = "/sys/devices/system/cpu"
MOST_CLOCKS = 16  # a read may interrupt the CPU that it asks about
CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "apm_xgene")
ZONES = re.compile(r"x86_pkg_temp|(cpu|soc)[-_0-9a-z]*[-_]therm(al)?", re.I)


def thermometers() -> list[str]:
    """One sensor a package where there is one. Board chips and drives have sensors too, and are left out."""
    found = []
    chips = sysfs.find("/sys/class/hwmon/hwmon*") + sysfs.find("/sys/class/hwmon/hwmon*/device")
    for chip in (chip for chip in chips if sysfs.read(f"{chip}/name") in CHIPS):
        labels = {path: sysfs.read(path[:-5] + "label") or "" for path in sysfs.find(f"{chip}/temp*_input")}
        # Tctl is for fan control, and on some Ryzens reads up to 27 C above Tdie.
        for wanted in ("Package id", "Physical id", "Tdie", "Tctl", ""):
            paths = [path for path, label in labels.items() if label.startswith(wanted)]
            if paths:
                found += paths
                break
    zones = sysfs.find("/sys/class/thermal/thermal_zone*")
    return found or [f"{zone}/temp" for zone in zones if ZONES.fullmatch(sysfs.read(f"{zone}/type") or "")]


def energy_zones() -> list[str]:
    """RAPL packages. Cores lie inside them, and psys and the MMIO interface repeat them."""
    zones = sysfs.find("/sys/class/powercap/intel-rapl:*")
    return [zone for zone in zones if (sysfs.read(f"{zone}/name") or "").startswith("package")]


def overview() -> dict[str, Any]:
    """For the probe: the limits to judge samples by, and which sensors can be read."""
    inputs, zones = thermometers(), energy_zones()
    critical = [sysfs.number(path[:-5] + "crit", 1e3) for path in inputs if path.endswith("_input")]
    caps = [sysfs.number(f"{zone}/constraint_0_power_limit_uw", 1e6) or 0 for zone in zones]
    readable = all(sysfs.number(f"{zone}/energy_uj") is not None for zone in zones)
    return {
        "temperature_c": _hottest(inputs, None),
        "temperature_limit_c": min(filter(None, critical), default=None),
        "power_limit_w": sum(caps) if caps and all(caps) else None,
        "energy_readable": readable if zones else None,
    }


def _hottest(paths: list[str], root: str | None) -> float | None:
    values = (sysfs.number(path, 1e3, root) for path in paths)
    return max((value for value in values if value is not None and 0 < value < 150), default=None)


class Processor:
    def __init__(self, cores: list[list[int]]) -> None:
        self.root = sysfs.root()
        self.thermometers = thermometers()
        self.clocks = {cpu: f"{CPUS}/cpu{cpu}/cpufreq/scaling_cur_freq" for core in cores for cpu in core}
        self.clocks = {cpu: path for cpu, path in self.clocks.items() if sysfs.exists(path)}
        self.zones = {
            f"{zone}/energy_uj": sysfs.number(f"{zone}/max_energy_range_uj") for zone in energy_zones()
        }
        # Every CPU of a package repeats its count, and both threads of a core repeat the core's.
        packages = {sysfs.read(f"{CPUS}/cpu{c[0]}/topology/physical_package_id"): c[0] for c in cores[::-1]}
        counters = [f"{CPUS}/cpu{cpu}/thermal_throttle/package_throttle_count" for cpu in packages.values()]
        counters += [f"{CPUS}/cpu{core[0]}/thermal_throttle/core_throttle_count" for core in cores]
        self.counters = [path for path in counters if sysfs.exists(path)]
        labels = sysfs.find("/sys/class/hwmon/hwmon*/fan*_label")
        self.fans = [
            path[:-5] + "input" for path in labels if re.search("cpu|proc", sysfs.read(path) or "", re.I)
        ]
        self.last: dict[str, float | None] = {}

    def read(self, seconds: float, busy: list[int]) -> dict[str, float | None]:
        """Readings now, and rates over the `seconds` since the last call. `busy`: the CPUs at work."""
        # An idle CPU's clock says nothing about the work.
        cpus = [cpu for cpu in busy if cpu in self.clocks] or list(self.clocks)
        spread = cpus[:: -(-len(cpus) // MOST_CLOCKS) or 1]
        clocks = list(filter(None, (sysfs.number(self.clocks[cpu], 1e3, self.root) for cpu in spread)))
        fans = [rpm for rpm in (sysfs.number(path, 1, self.root) for path in self.fans) if rpm is not None]
        events = [rise for rise in (self._rise(path, None) for path in self.counters) if rise is not None]
        energies = [self._rise(path, span) for path, span in self.zones.items()]
        # A counter that stands still is a guest's dummy, not a processor that draws nothing.
        watts = sum(filter(None, energies)) / 1e6 / seconds if energies and all(energies) else None
        return {
            "temperature_c": _hottest(self.thermometers, self.root),
            "clock_mhz": sum(clocks) / len(clocks) if clocks else None,
            "power_w": watts,
            "fan_rpm": max(fans, default=None),
            "throttles_per_s": max(events) / seconds if events else None,
        }

    def _rise(self, path: str, wraps_at: float | None) -> float | None:
        before = self.last.get(path)
        now = self.last[path] = sysfs.number(path, 1, self.root)
        if before is None or now is None:
            return None
        if now >= before:
            return now - before
        # A wrap lands just past the end. A longer way round means that the counter was reset.
        wrapped = now - before + (wraps_at or 0)
        return wrapped if wraps_at and 0 <= wrapped < wraps_at / 2 else None
