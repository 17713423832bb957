"""AMD cards, from sysfs and, where that lacks something, from the vendor's tools."""

from __future__ import annotations

import os
import re
import threading
import time

from ...protocol import series
from ...protocol.probe import Gpu, Pcie
from .. import sysfs
from ..sensors import amd, amd_smi

GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s


def describe() -> tuple[list[Gpu], list[str]]:
    """The cards that answer, and a sentence for each fault."""
    cards, faults = _from_sysfs()
    wanted = [(c.name, c.memory_bytes, c.temperature_c, c.clock_mhz, c.power_w) for c in cards]
    if not faults and (not cards or any(None in values for values in wanted)):
        reports, problem = amd_smi.query()
        if problem:
            faults.append(f"{problem}. Look for errors with `sudo dmesg | grep -i amdgpu`.")
        cards = [_completed(card, amd_smi.matching(reports, card)) for card in cards] or [
            report.gpu.replace(vendor_index=position) for position, report in enumerate(reports)
        ]
    return [card.replace(name=card.name or f"AMD GPU {card.pci_id or ''}".strip()) for card in cards], faults


def _completed(card: Gpu, report: amd_smi.Report | None) -> Gpu:
    """The card, with what sysfs did not give taken from a tool's report."""
    unknown = [name for name, value in vars(card).items() if value is None]
    return card.replace(**{name: getattr(report.gpu, name) for name in unknown}) if report else card


def _from_sysfs() -> tuple[list[Gpu], list[str]]:
    if not (devices := amd.devices()):
        return [], []
    from ... import tools  # see programs.run

    nodes = _compute_nodes()
    found: dict[str, Gpu] = {}

    def read_card(address: str) -> None:
        found[address] = _card(address, devices[address], nodes.get(address, {}))

    # A read from a hung card never returns.
    threads = [threading.Thread(target=read_card, args=(address,), daemon=True) for address in devices]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + tools.DEADLINE_S
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    cards, faults = [], []
    for position, address in enumerate(sorted(devices)):
        if address not in found:
            faults.append(f"The AMD card at {address} does not answer. See `sudo dmesg | grep -i amdgpu`.")
        elif not nodes:
            cards.append(found[address].replace(vendor_index=position))
        elif address in nodes:  # the others are not ours to use, as in a container given one card
            cards.append(found[address].replace(vendor_index=list(nodes).index(address)))
    return sorted(cards, key=lambda card: card.vendor_index or 0), faults


def _compute_nodes() -> dict[str, dict[str, int]]:
    """The cards that ROCm can use, by PCI address, in the order that it numbers them."""
    nodes = {}
    for path in sysfs.find("/sys/class/kfd/kfd/topology/nodes/*/properties"):
        said = sysfs.fields(sysfs.read(path), None)
        node = {name: sysfs.to_integer(text) or 0 for name, text in said.items()}
        if node.get("simd_count") and "location_id" in node and node.get("vendor_id", 0x1002) == 0x1002:
            place = node["location_id"]
            nodes[f"{node.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"] = node
    return nodes


def _card(address: str, device: str, node: dict[str, int]) -> Gpu:
    sensors = amd.Card(device)
    now, slot = sensors.read(), sensors.slot()
    pci_id = sysfs.fields(sysfs.read(f"{device}/uevent"), "=").get("PCI_ID", "").lower()
    unique, gfx = sysfs.read(f"{device}/unique_id"), node.get("gfx_target_version")
    render = next(iter(sysfs.find(f"{device}/drm/renderD*")), None)
    return Gpu(
        vendor="amd",
        name=sysfs.read(f"{device}/product_name") or _name(pci_id, sysfs.read(f"{device}/revision")),
        uuid=f"GPU-{unique.zfill(16)}" if unique and unique.strip("0") else None,
        pci_bus_id=None if address == device else address,
        pci_id=pci_id or None,
        sysfs=device,
        memory_bytes=sysfs.positive(sysfs.integer(f"{device}/mem_info_vram_total")),
        driver=sysfs.read("/sys/module/amdgpu/version") or os.uname().release,  # else the kernel's own
        gfx_target=f"gfx{gfx // 10000}{gfx // 100 % 100:x}{gfx % 100:x}" if gfx else None,
        render_node=render and f"/dev/dri/{os.path.basename(render)}",
        pcie=Pcie(
            width=_width(f"{slot}/current_link_width"),
            max_width=_width(f"{slot}/max_link_width"),
            generation=_generation(f"{slot}/current_link_speed"),
            max_generation=_generation(f"{slot}/max_link_speed"),
        ),
        power_limit_w=sysfs.positive(sysfs.number(f"{sensors.hwmon}/power1_cap", 1e6)),
        temperature_limit_c=sysfs.number(f"{sensors.edge}_crit", 1e3) or None,
        hotspot_limit_c=sysfs.number(f"{sensors.hotspot}_crit", 1e3) if sensors.hotspot else None,
        max_clock_mhz=max(map(float, re.findall(r"([0-9]+) ?mhz", sensors.clock_levels())), default=None),
        temperature_c=now.get(series.TEMPERATURE),
        clock_mhz=now.get(series.CLOCK),
        power_w=now.get(series.POWER),
    )


def _width(path: str) -> int | None:
    lanes = sysfs.integer(path)
    return lanes if lanes and 0 < lanes <= 32 else None  # 0, 63 and 255 mean unknown


def _generation(path: str) -> int | None:
    match = re.match(r"[0-9]+(\.[0-9]+)?", sysfs.read(path) or "")
    return GENERATIONS.get(float(match[0])) if match else None


def _name(pci_id: str, revision: str | None) -> str | None:
    """From libdrm's list of products, or else the PCI list of chips."""
    chip = re.escape(pci_id.partition(":")[2])
    if not chip:
        return None
    products = sysfs.read("/usr/share/libdrm/amdgpu.ids", under="") or ""
    match = re.search(rf"(?mi)^{chip},\s*{re.escape((revision or '')[2:])},\s*(.+)", products)
    for path in ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"):
        if not match:
            vendor = re.search(r"(?m)^1002 .*\n(?:[\t#].*\n)*", sysfs.read(path, under="") or "")
            match = re.search(rf"(?m)^\t{chip} +(.+)", vendor[0]) if vendor else None
    return match[1].strip() if match else None
