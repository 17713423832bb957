"""Ending a box, and proving that it has ended. "Cannot tell" is never "gone"."""

import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from ..errors import OrchError
from ..store import Store
from ..store.ongoing import Ongoing
from ..text import dollars
from . import ledger
from .ledger import LedgerEntry
from .provider import AccountError, Provider, ProviderError, TooFast

PAUSES = (0.5, 1, 2, 4, 8, 15, 15, 15, 30, 30)  # between tries: two minutes in all
LOOK_EVERY = 2.0


class Leak(OrchError):
    """A box may still be billing."""

    def __init__(self, provider: Provider, entry: LedgerEntry, cause: object) -> None:
        super().__init__(
            f"NOT DESTROYED: {entry.title} may still be billing "
            f"{dollars(entry.usd_per_hour)} an hour: {cause}. "
            f"Run `orch rentals destroy {entry.name}`, or destroy it at {provider.console}"
        )


def destroy(provider: Provider, store: Store, entry: LedgerEntry) -> None:
    """Destroy the entry's box and close the entry, or raise Leak. Not even Ctrl-C cuts this short."""
    seen = False
    pauses = iter(PAUSES)
    while True:
        try:
            if entry.instance is None:
                entry.instance = _find_instance(provider, entry)
                if entry.instance is None:
                    break
                seen = True
            if entry.account != provider.account:
                seen = seen or provider.box(entry.instance) is not None
                if not seen:
                    break
            _destroy_once(provider, entry.instance)
            break
        except ProviderError as error:
            pause = next(pauses, None)
            if pause is None or isinstance(error, AccountError):
                raise Leak(provider, entry, error) from None
            time.sleep(min(error.seconds, PAUSES[-1]) if isinstance(error, TooFast) else pause)
    if not seen and (doubt := doubt_about_absence(provider, entry)):
        raise Leak(provider, entry, doubt)
    close(provider, store, entry, time.time())


def _destroy_once(provider: Provider, instance: str) -> None:
    problem = ProviderError("it is still listed after the provider agreed to destroy it")
    try:
        provider.destroy(instance)
    except ProviderError as error:
        problem = error  # perhaps because it is gone already
    if provider.box(instance) is not None:
        raise problem


def _find_instance(provider: Provider, entry: LedgerEntry) -> str | None:
    """The id of the box with the entry's label. Looks until it shows, or can no longer be on its way."""
    while True:
        last_look = time.time() >= entry.appears_by
        instance = next((box.id for box in provider.boxes() if box.label == entry.label), None)
        if instance is not None or last_look:
            return instance
        time.sleep(max(0, min(LOOK_EVERY, entry.appears_by - time.time())))


def doubt_about_absence(provider: Provider, entry: LedgerEntry) -> str | None:
    """Why a box that the provider does not show may exist all the same."""
    if entry.account != provider.account:
        return (
            "it was rented with another key or address, and this account does not show it "
            f"(if you know that it is gone: `orch rentals forget {entry.name}`)"
        )
    if entry.instance is None and time.time() < entry.appears_by:
        return "it was asked for a moment ago, and may yet appear"
    return None


def close(provider: Provider, store: Store, entry: LedgerEntry, ended: float) -> None:
    entry.ended = ended
    with suppress(ProviderError):  # a left-over public key costs nothing
        provider.clean_up(entry.label)
    with suppress(OrchError, sqlite3.Error):  # an entry left open only warns, until `orch rentals`
        ledger.save(store, entry)
        if not entry.in_use:  # its controller is not there to write the run's bill
            bill = sum(other.cost_usd for other in ledger.entries(store) if other.run == entry.run)
            Ongoing(store, store.find_run(str(entry.run))).finish(bill)
    if Path(entry.folder).name.startswith(ledger.FOLDER_PREFIX):
        shutil.rmtree(entry.folder, ignore_errors=True)
