"""Does an offer fit what was asked for, and is a box what was offered? Pure."""

import re

from ..agent.protocol.probe import Probe
from ..inventory import Rent
from .provider import Offer

# Offers count in MB or MiB, and the kernel, the driver and ECC each keep some memory back.
MEMORY_SLACK = 0.85
VARIANTS = {"ti", "s", "d", "laptop", "ada", "xt", "xtx"}
# Drivers' names for cards that providers sell under another: a board's code, and a faster revision.
SOLD_AS = {r"pg509-2\d\d": "a100 sxm4", r"v100s\b": "v100"}


def shortlist(offers: list[Offer], rent: Rent) -> list[Offer]:
    """The offers that fit, by the cost of their first hour. No server is trusted with the price ceiling."""
    fitting = [offer for offer in offers if _fits(offer, rent)]
    return sorted(fitting, key=lambda offer: offer.usd_per_hour + offer.traffic_usd)


def _fits(offer: Offer, rent: Rent) -> bool:
    return (
        (rent.max_usd_per_hour is None or offer.usd_per_hour <= rent.max_usd_per_hour)
        and (offer.ram_gb or 0) >= (rent.min_ram_gb or 0)
        and (offer.reliability or 0) >= (rent.min_reliability or 0)
        and (not rent.gpu or offer.gpus in (None, rent.gpus or 1))
        and _mentions(offer.gpu, rent.gpu)
        and _mentions(offer.cpu, rent.cpu)
    )


def shortfall(probe: Probe, offer: Offer, rent: Rent) -> str | None:
    """How the box falls short of its offer, if it does."""
    gpus = probe.gpus
    if rent.gpu or rent.gpus or not rent.cpu:
        found = ", ".join(str(gpu.name) for gpu in gpus) or "no GPU"
        if offer.gpus is None:  # the offer is free text, from which only "it has a card" follows
            wrong = not gpus
        else:
            wrong = len(gpus) != offer.gpus or not all(same_card(offer.gpu, gpu.name) for gpu in gpus)
        if wrong:
            return f"it was offered with {offer.hardware}, but has {found}"
        for gpu in gpus:
            if gpu.memory_bytes and _too_small(gpu.memory_bytes, offer.gpu_memory_gb):
                return f"its card has {gpu.memory_bytes / 1e9:.0f} GB, not {offer.gpu_memory_gb:.0f} GB"
    if not _mentions(probe.cpu.model, rent.cpu):
        return f"its CPU is {probe.cpu.model}, not {rent.cpu}"
    memory = probe.memory.usable_bytes
    if memory and _too_small(memory, rent.min_ram_gb):
        return f"it has {memory / 1e9:.0f} GB of memory, not {rent.min_ram_gb:g} GB"
    return None


def same_card(offered: str | None, seen: str | None) -> bool:
    """Providers shorten the driver's names: "RTX 4070S" is an "NVIDIA GeForce RTX 4070 SUPER"."""
    if "sxm" in (offered or "").lower() and "pcie" in (seen or "").lower():
        return False
    names = [seen or "", *(re.sub(name, sold, (seen or "").lower()) for name, sold in SOLD_AS.items())]
    model = _model(offered or "")
    return model in map(_model, names) if model else _mentions(seen, offered)


def _model(name: str) -> tuple[str, frozenset[str]] | None:
    """The model number with its letter ("a100", "3090"), and the words that make it another card."""
    name = re.sub(r"\b(super|server)\b", "s", name.lower().replace("_", " "))
    name = re.sub(r"[rg]tx|rx|\d+ ?gb", " ", name)
    number = re.search(r"[a-z]*\d+", name)
    if number is None:
        return None
    return number[0], frozenset(re.findall(r"[a-z]+", name[number.end() :])) & VARIANTS


def _mentions(text: str | None, wanted: str | None) -> bool:
    """Every word of `wanted` is a word of `text`, so that "7900" is not a "7900X"."""
    return _words(wanted) <= _words(text)


def _words(text: str | None) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", (text or "").lower()))


def _too_small(seen_bytes: int, promised_gb: float | None) -> bool:
    return bool(promised_gb and seen_bytes < promised_gb * 1e9 * MEMORY_SLACK)
