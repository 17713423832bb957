"""Checking the ledger against the providers, for `orch rentals`."""

import time
from dataclasses import dataclass

from ..errors import BadInput
from ..store import Store
from . import ledger, teardown
from .accounts import Accounts
from .interface import Box, ProviderError
from .ledger import Entry

WATCH_SECONDS = 24 * 3600  # how long we keep looking for a box that was asked for and never appeared


@dataclass
class Sighting:
    entry: Entry
    state: str  # the provider's word, "gone" or "unknown"
    doubt: str | None = None  # why it is unknown


def survey(store: Store, accounts: Accounts) -> list[Sighting]:
    """Each box of ours that may be alive. Closes the entries of those that prove to be gone."""
    listings: dict[str, list[Box] | str] = {}
    sightings = []
    for entry in ledger.entries(store):
        if entry.ended and (entry.instance or time.time() > entry.ended + WATCH_SECONDS):
            continue
        if entry.provider not in listings:
            try:
                listings[entry.provider] = accounts[entry.provider].boxes()
            except (BadInput, ProviderError) as error:
                listings[entry.provider] = str(error)
        listing = listings[entry.provider]
        try:
            if isinstance(listing, str):
                raise ProviderError(listing)
            sighting = _sight(store, accounts, entry, listing)
        except ProviderError as error:
            sighting = None if entry.ended else Sighting(entry, "unknown", str(error))
        if sighting:
            sightings.append(sighting)
    return sightings


def _sight(store: Store, accounts: Accounts, entry: Entry, listing: list[Box]) -> Sighting | None:
    provider = accounts[entry.provider]
    box = next((box for box in listing if box.label == entry.label), None)
    if box is None and entry.instance and entry.account == provider.account:
        box = provider.box(entry.instance)  # it may have been relabelled, or the list may lag
    if entry.attended:  # its controller keeps the entry
        return Sighting(entry, box.state if box else "not listed")
    if box:
        entry.instance, entry.ended = box.id, None
        ledger.save(store, entry)
        return Sighting(entry, box.state)
    if entry.ended:
        return None
    if doubt := teardown.doubt_about_absence(provider, entry):
        return Sighting(entry, "unknown", doubt)
    # Found gone a month later, a box has still not been billed past its dead-man timer.
    timed = provider.self_destructs and entry.instance
    teardown.close(provider, store, entry, min(time.time(), entry.deadline) if timed else time.time())
    return Sighting(entry, "gone")
