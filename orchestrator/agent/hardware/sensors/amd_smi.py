"""rocm-smi and amd-smi, for what sysfs lacks. Their keys change with most releases."""

from __future__ import annotations

import json
import os
import re
import shutil
from typing import Any

from ... import tools
from .nvidia_smi import bus_id

# Our name, then rocm-smi's keys in lower case.
ROCM_NUMBERS = {
    "temperature_c": ["temperature (sensor edge) (c)"],
    "hotspot_c": ["temperature (sensor junction) (c)"],
    "clock_mhz": ["sclk clock speed:"],
    "power_w": ["average graphics package power (w)", "current socket graphics package power (w)"],
    "power_limit_w": ["max graphics package power (w)"],
    "fan_pct": ["fan speed (%)"],
    "load_pct": ["gpu use (%)"],
    "memory_bytes": ["vram total memory (b)"],
}
# Our name, then paths in amd-smi's `static` and `metric`.
AMD_NUMBERS = {
    "temperature_c": ["temperature.edge"],
    "hotspot_c": ["temperature.hotspot"],
    "clock_mhz": ["clock.gfx_0.clk"],
    "power_w": ["power.socket_power", "power.average_socket_power"],
    "power_limit_w": ["limit.socket_power", "limit.max_power"],
    "fan_pct": ["fan.usage"],
    "load_pct": ["usage.gfx_activity"],
    "memory_bytes": ["vram.size", "mem_usage.total_vram"],
}


def query() -> tuple[list[dict[str, Any]], str | None]:
    """Each card's known values under our names, and what went wrong."""
    path = os.environ.get("PATH", os.defpath) + ":/opt/rocm/bin"
    rocm_smi, amd_smi = shutil.which("rocm-smi", path=path), shutil.which("amd-smi", path=path)
    cards: list[dict[str, Any]] = []
    if rocm_smi:
        output = tools.run([rocm_smi, "--showallinfo", "--showmeminfo", "vram", "--json"])
        if output.hung:
            return [], "rocm-smi hung"
        cards = parse_rocm_smi(output.text)
    if amd_smi and not cards:
        texts = []
        for section in ("static", "metric"):
            output = tools.run([amd_smi, section, "--json"])
            if output.hung:
                return [], "amd-smi hung"
            texts.append(output.text)
        cards = parse_amd_smi(*texts)
    return cards, None


def parse_rocm_smi(text: str) -> list[dict[str, Any]]:
    document = _document(text)
    cards = []
    for key, raw in document.items() if isinstance(document, dict) else ():
        if key.startswith("card") and isinstance(raw, dict):
            said = {name.lower(): value for name, value in raw.items()}
            card = {ours: _first_number(said.get(n) for n in names) for ours, names in ROCM_NUMBERS.items()}
            unique, gfx = str(said.get("unique id")), _words(said.get("gfx version"))
            cards.append(
                _known(
                    card,
                    name=_words(said.get("card series")) or _words(said.get("device name")),
                    uuid=f"GPU-{unique[2:].zfill(16)}" if re.fullmatch(r"0x[0-9a-f]{2,16}", unique) else None,
                    pci_bus_id=bus_id(str(said.get("pci bus"))),
                    gfx_target=gfx,
                )
            )
    return cards


def parse_amd_smi(*texts: str) -> list[dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for document in map(_document, texts):
        entries = document.get("gpu_data") if isinstance(document, dict) else document
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict):
                merged.setdefault(str(entry.get("gpu")), {}).update(entry)
    cards = []
    for said in merged.values():
        card = {ours: _first_number(_at(said, p) for p in paths) for ours, paths in AMD_NUMBERS.items()}
        card["memory_bytes"] = card["memory_bytes"] and card["memory_bytes"] * (1 << 20)  # its "MB" are MiB
        cards.append(
            _known(
                card,
                name=_words(_at(said, "asic.market_name")),
                pci_bus_id=bus_id(str(_at(said, "bus.bdf"))),
                gfx_target=_words(_at(said, "asic.target_graphics_version")),
            )
        )
    return cards


def matching(cards: list[dict[str, Any]], gpu: dict[str, Any]) -> dict[str, Any]:
    """By identity. With none to go by, no card's readings pass for another's."""
    for key in ("pci_bus_id", "uuid"):
        same = [card for card in cards if card.get(key) == gpu.get(key)]
        if len(same) == 1 and (gpu.get(key) or (len(cards) == 1 and key == "pci_bus_id")):
            return same[0]
    return {}


def _known(numbers: dict[str, Any], **words: str | None) -> dict[str, Any]:
    numbers["memory_bytes"] = int(numbers["memory_bytes"] or 0) or None
    if numbers["temperature_c"] is None:  # the MI300 has no edge sensor
        numbers["temperature_c"] = numbers["hotspot_c"]
    return {name: value for name, value in {**numbers, **words}.items() if value is not None}


def _document(text: str) -> Any:
    """Both tools print warnings before and after their JSON."""
    for start in list(re.finditer(r"(?m)^ *([\[{])", text))[:5]:
        try:
            return json.JSONDecoder().raw_decode(text, start.start(1))[0]
        except (ValueError, RecursionError):
            continue
    return None


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value.get("value") if isinstance(value, dict) else value


def _first_number(values: Any) -> float | None:
    for value in values:
        match = re.fullmatch(r"\(?(-?[0-9]{1,15}(?:\.[0-9]+)?) ?(?:mhz|w|c|%|mb)?\)?", str(value), re.I)
        if match:
            return float(match[1])
    return None


def _words(value: Any) -> str | None:
    return value if isinstance(value, str) and value and not value.startswith(("0x", "N/A")) else None
