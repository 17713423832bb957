"""Checking the ledger against the providers, for `orch rentals`."""

import time
from dataclasses import dataclass

from ..errors import BadInput
from ..store import Store
from . import ledger, teardown
from .accounts import Accounts
from .ledger import LedgerEntry
from .provider import Box, ProviderError

WATCH_SECONDS = 24 * 3600  # how long we keep looking for a box that was asked for and never appeared


@dataclass
class BoxStatus:
    entry: LedgerEntry
    state: str  # the provider's word, "gone" or "unknown"
    doubt: str | None = None  # why it is unknown


def survey(store: Store, accounts: Accounts) -> list[BoxStatus]:
    """Each box of ours that may be alive. Closes the entries of those that prove to be gone."""
    listings: dict[str, list[Box] | str] = {}  # by provider: its boxes, or why they are unknown
    statuses = []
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
            status = _status_of(store, accounts, entry, listing)
        except ProviderError as error:
            status = None if entry.ended else BoxStatus(entry, "unknown", str(error))
        if status:
            statuses.append(status)
    return statuses


def to_destroy(store: Store, accounts: Accounts, ids: list[str] | None) -> list[LedgerEntry]:
    """Of the named boxes, or of all, those that may be alive. Those that surely bill come first."""
    survey(store, accounts)  # learns the ids of boxes whose controller died before it did
    chosen = ledger.named(store, ids) if ids else ledger.entries(store)
    return sorted((entry for entry in chosen if not entry.ended), key=lambda entry: entry.instance is None)


def _status_of(store: Store, accounts: Accounts, entry: LedgerEntry, listing: list[Box]) -> BoxStatus | None:
    provider = accounts[entry.provider]
    box = next((box for box in listing if box.label == entry.label), None)
    if box is None and entry.instance and entry.account == provider.account:
        box = provider.box(entry.instance)  # it may have been relabelled, or the list may lag
    if entry.in_use:  # its controller keeps the entry
        return BoxStatus(entry, box.state if box else "not listed")
    if box:
        entry.instance, entry.ended = box.id, None
        ledger.save(store, entry)
        return BoxStatus(entry, box.state)
    if entry.ended:
        return None
    if doubt := teardown.doubt_about_absence(provider, entry):
        return BoxStatus(entry, "unknown", doubt)
    # Found gone a month later, a box has still not been billed past its dead-man timer.
    timed = provider.self_destructs and entry.instance
    teardown.close(provider, store, entry, min(time.time(), entry.deadline) if timed else time.time())
    return BoxStatus(entry, "gone")
