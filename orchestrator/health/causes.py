"""What differs between two cells, other than their scores."""

from statistics import median
from typing import Any

from ..agent.protocol.probe import Probe
from ..records import Cell

_NOTABLE_DEGREES = 5
_NOTABLE_CLOCK_SHARE = 0.04


def size(cell: Cell) -> int | None:
    """How much of its model a cell had. Two threads of a Xeon are no twin of the whole chip."""
    return None if cell.gpu_indexes else _get(cell.machine.probe, "cpu", "usable_threads")


def differences(old: Cell, new: Cell) -> list[tuple[str, str, str]]:
    """Each is (what, in the old cell, in the new). What either cell does not know is left out."""
    before, after = _facts(old), _facts(new)
    found = [
        (what, str(before[what]), str(value))
        for what, value in after.items()
        if value is not None and before.get(what) not in (None, value)
    ]
    cool, warm = _typical(old, "temperature_c"), _typical(new, "temperature_c")
    if cool is not None and warm is not None and abs(warm - cool) >= _NOTABLE_DEGREES:
        found.append(("temperature", f"{cool:.0f} C", f"{warm:.0f} C"))
    fast, slow = _typical(old, "clock_mhz"), _typical(new, "clock_mhz")
    if fast and slow and abs(slow / fast - 1) >= _NOTABLE_CLOCK_SHARE:
        found.append(("clock", f"{fast:.0f} MHz", f"{slow:.0f} MHz"))
    return found


def _facts(cell: Cell) -> dict[str, object]:
    probe = cell.machine.probe or Probe()
    cards = [card for index, card in enumerate(probe.get("gpus") or []) if index in cell.gpu_indexes]
    card = cards[0] if cards else None
    memory = _get(probe, "memory", "total_bytes")
    digest = cell.environment and cell.environment.digest
    return {
        "driver": _get(card, "driver"),
        "power limit (W)": _get(card, "power_limit_w"),
        "PCIe width": _get(card, "pcie", "width"),
        "kernel": _get(probe, "system", "kernel"),
        "OS": _get(probe, "system", "os"),
        "governor": _get(probe, "cpu", "governor"),
        "usable threads": _get(probe, "cpu", "usable_threads"),
        "memory (GiB)": memory and round(memory / 2**30),
        "memory channels": _get(probe, "memory", "channels"),
        "memory speed (MT/s)": _get(probe, "memory", "speed_mts"),
        "runtime": cell.runtime,
        "cards at work": card
        and cell.reproduce
        and ("all" if "--device together" in cell.reproduce else "one"),
        "image": cell.environment and cell.environment.image,
        "image digest": digest and digest.removeprefix("sha256:")[:12],
        "BLAS": cell.details.get("blas"),
        **(libraries if isinstance(libraries := cell.details.get("libraries"), dict) else {}),
    }


def _typical(cell: Cell, series: str) -> float | None:
    device = f"gpu{cell.gpu_indexes[0]}" if cell.gpu_indexes else "cpu"
    readings = [v for trial in cell.trials for v in trial.samples.column(device, series) if v is not None]
    return median(readings) if readings else None


def _get(tree: Any, *path: str) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree
