"""An AMD card's sensors in sysfs."""

from __future__ import annotations

import re

from .. import sysfs

VENDOR = "0x1002"


def devices() -> dict[str, str]:
    """The device folder of each card, by PCI address. Card numbers change between boots."""
    found = {}
    for device in sysfs.find("/sys/class/drm/card*/device"):
        event = sysfs.fields(sysfs.read(f"{device}/uevent"), "=")
        is_amd = sysfs.read(f"{device}/vendor") == VENDOR or event.get("DRIVER") == "amdgpu"
        if is_amd and re.fullmatch(r"card[0-9]+", device.split("/")[-2]):
            found[event.get("PCI_SLOT_NAME") or device] = device
    return found


class Card:
    def __init__(self, device: str) -> None:
        self.device, self.root = device, sysfs.root()
        self.hwmon = next(iter(sysfs.find(f"{device}/hwmon/hwmon*")), f"{device}/hwmon")
        labelled = {
            sysfs.read(path): path[: -len("_label")] for path in sysfs.find(f"{self.hwmon}/temp*_label")
        }
        self.hotspot = labelled.get("junction")
        self.edge = labelled.get("edge") or self.hotspot or f"{self.hwmon}/temp1"
        pwm_max = sysfs.number(f"{self.hwmon}/pwm1_max") or 255
        # Series, file, divisor. Where two files give one series, the first that can be read wins.
        files = [
            ("load_pct", f"{device}/gpu_busy_percent", 1),
            ("temperature_c", f"{self.edge}_input", 1e3),
            ("hotspot_c", f"{self.hotspot}_input", 1e3),
            ("clock_mhz", f"{self.hwmon}/freq1_input", 1e6),
            ("power_w", f"{self.hwmon}/power1_average", 1e6),
            ("power_w", f"{self.hwmon}/power1_input", 1e6),
            ("fan_pct", f"{self.hwmon}/pwm1", pwm_max / 100),
            ("fan_pct", f"{self.hwmon}/fan1_input", (sysfs.number(f"{self.hwmon}/fan1_max") or 0) / 100),
            ("memory_mib", f"{device}/mem_info_vram_used", 1 << 20),
            ("pcie_width", f"{self.slot()}/current_link_width", 1),
        ]
        self.files = [entry for entry in files if entry[2] and sysfs.exists(entry[1])]

    def read(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for name, path, divisor in self.files:
            if name not in values:
                value = sysfs.number(path, divisor, self.root)
                if value is not None:
                    values[name] = value
        if "clock_mhz" not in values:
            current = re.search(r"([0-9]+) ?mhz *\*", self._levels())
            if current:
                values["clock_mhz"] = float(current[1])
        return values

    def asleep(self) -> bool:
        """An idle card may be powered down, and then refuses every read."""
        return sysfs.read(f"{self.device}/power/runtime_status") == "suspended"

    def limits(self) -> dict[str, float | None]:
        levels = [float(mhz) for mhz in re.findall(r"([0-9]+) ?mhz", self._levels())]
        return {
            "power_limit_w": sysfs.number(f"{self.hwmon}/power1_cap", 1e6) or None,
            "temperature_limit_c": sysfs.number(f"{self.edge}_crit", 1e3) or None,
            "hotspot_limit_c": sysfs.number(f"{self.hotspot}_crit", 1e3) if self.hotspot else None,
            "max_clock_mhz": max(levels, default=None),
        }

    def slot(self) -> str:
        """Where the link to the board is. Cards since Vega sit behind their own switch, always at x16."""
        folder = sysfs.resolve(self.device)
        while sysfs.read(folder.rpartition("/")[0] + "/vendor") == VENDOR:
            folder = folder.rpartition("/")[0]
        return folder

    def _levels(self) -> str:
        return (sysfs.read(f"{self.device}/pp_dpm_sclk", self.root) or "").lower()
