"""AMD cards, from sysfs and, where that lacks something, from the vendor's tools."""

from __future__ import annotations

import os
import re
import threading
import time
from typing import Any

from ... import tools
from .. import sysfs
from ..sensors import amd, amd_smi

GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s
READINGS = ("temperature_c", "clock_mhz", "power_w")
WANTED = ("name", "memory_bytes", *READINGS)
FROM_TOOLS = (*WANTED, "uuid", "pci_bus_id", "gfx_target", "power_limit_w")


def describe() -> tuple[list[dict[str, Any]], list[str]]:
    """The cards that answer, and a sentence for each fault."""
    cards, faults = _from_sysfs()
    if not faults and not (cards and all(card[key] is not None for card in cards for key in WANTED)):
        told, problem = amd_smi.query()
        if problem:
            faults.append(f"{problem}. Look for errors with `sudo dmesg | grep -i amdgpu`.")
        if not cards:
            cards = [
                {
                    "vendor": "amd",
                    "pci_bus_id": card.get("pci_bus_id"),
                    "vendor_index": position,
                    **_part(card),
                }
                for position, card in enumerate(told)
            ]
        for card in cards:
            for key, value in _part(amd_smi.matching(told, card)).items():
                if card.get(key) is None:
                    card[key] = value
    for card in cards:
        card["name"] = card.get("name") or f"AMD GPU {card.get('pci_id') or ''}".strip()
    return cards, faults


def _part(told: dict[str, Any]) -> dict[str, Any]:
    return {key: told[key] for key in FROM_TOOLS if key in told}


def _from_sysfs() -> tuple[list[dict[str, Any]], list[str]]:
    devices, nodes = amd.devices(), _compute_nodes()
    found: dict[str, dict[str, Any]] = {}

    def look(address: str) -> None:
        found[address] = _card(address, devices[address], nodes.get(address, {}))

    # A read from a hung card never returns.
    threads = [threading.Thread(target=look, args=(address,), daemon=True) for address in devices]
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
            cards.append({**found[address], "vendor_index": position})
        elif address in nodes:  # the others are not ours to use, as in a container given one card
            cards.append({**found[address], "vendor_index": list(nodes).index(address)})
    return sorted(cards, key=lambda card: card["vendor_index"]), faults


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


def _card(address: str, device: str, node: dict[str, int]) -> dict[str, Any]:
    sensors = amd.Card(device)
    now, slot = sensors.read(), sensors.slot()
    pci_id = sysfs.fields(sysfs.read(f"{device}/uevent"), "=").get("PCI_ID", "").lower()
    unique, gfx = sysfs.read(f"{device}/unique_id"), node.get("gfx_target_version")
    render = next(iter(sysfs.find(f"{device}/drm/renderD*")), None)
    return {
        "vendor": "amd",
        "name": sysfs.read(f"{device}/product_name") or _name(pci_id, sysfs.read(f"{device}/revision")),
        "uuid": f"GPU-{unique.zfill(16)}" if unique and unique.strip("0") else None,
        "pci_bus_id": None if address == device else address,
        "pci_id": pci_id or None,
        "sysfs": device,
        "memory_bytes": sysfs.integer(f"{device}/mem_info_vram_total") or None,
        "driver": sysfs.read("/sys/module/amdgpu/version") or os.uname().release,  # else the kernel's own
        "gfx_target": f"gfx{gfx // 10000}{gfx // 100 % 100:x}{gfx % 100:x}" if gfx else None,
        "render_node": render and f"/dev/dri/{os.path.basename(render)}",
        "pcie": {
            "width": _width(f"{slot}/current_link_width"),
            "max_width": _width(f"{slot}/max_link_width"),
            "generation": _generation(f"{slot}/current_link_speed"),
            "max_generation": _generation(f"{slot}/max_link_speed"),
        },
        **sensors.limits(),
        **{name: now.get(name) for name in READINGS},
    }


def _width(path: str) -> int | None:
    lanes = sysfs.integer(path)
    return lanes if lanes and lanes <= 32 else None  # 0, 63 and 255 mean unknown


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
