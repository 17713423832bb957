"""Every GPU that this process may use, in one shape whatever the vendor."""

from __future__ import annotations

import os
from typing import Any

from . import amd, nvidia

KEYS = (
    *("vendor", "name", "uuid", "vendor_index", "pci_bus_id", "memory_bytes", "driver", "compute_capability"),
    *("gfx_target", "render_node", "power_limit_w", "max_clock_mhz", "temperature_c", "clock_mhz", "power_w"),
)
LINK_KEYS = ("width", "max_width", "generation", "max_generation")


def describe() -> tuple[list[dict[str, Any]], list[dict[str, str]]]:
    """The cards, and warnings."""
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    gpus, warnings = [], []
    for vendor, variables in ((nvidia, ["CUDA_VISIBLE_DEVICES"]), (amd, ["ROCR_VISIBLE_DEVICES", hip])):
        cards, faults = vendor.describe()
        warnings += [{"kind": "gpu-fault", "message": fault} for fault in faults]
        numbers = [card.get("vendor_index") for card in cards]
        for variable in variables:
            if variable in os.environ:
                chosen = visible(cards, numbers, os.environ[variable])
                if len(chosen) < len(cards):
                    hidden = f"hides {len(cards) - len(chosen)} of {len(cards)} GPUs"
                    message = f"{variable}={os.environ[variable]} {hidden}. Unset it to use them all."
                    warnings.append({"kind": "gpu-hidden", "message": message})
                cards, numbers = chosen, list(range(len(chosen)))  # the next variable counts what is left
        gpus += cards
    blank = {**dict.fromkeys(KEYS), "pcie": dict.fromkeys(LINK_KEYS)}
    return [{"index": index, **blank, **card} for index, card in enumerate(gpus)], warnings


def visible(cards: list[dict[str, Any]], numbers: list[Any], setting: str) -> list[dict[str, Any]]:
    """As the runtimes read it: numbers or the start of UUIDs, up to the first that names no card."""
    chosen: list[dict[str, Any]] = []
    for word in (word.strip() for word in setting.split(",")):
        named = [
            card
            for card, number in zip(cards, numbers)
            if word == str(number)
            or (
                word.startswith(("GPU-", "MIG-"))
                and any((card.get(key) or "").startswith(word) for key in ("uuid", "parent_uuid"))
            )
        ]
        if not named:
            break
        chosen += [card for card in named if card not in chosen]
    return chosen
