"""Which of an account's boxes are ours: those that the provider shows with our label, and no other."""

import time
from dataclasses import dataclass, field

from . import timeouts
from .ledger import LedgerEntry
from .provider import Box, Provider, ProviderError

LIST_SECONDS = 60


@dataclass
class Listing:
    """The account's list, as far as it could be read."""

    boxes: list[Box] = field(default_factory=list)
    problem: ProviderError | None = None  # why it is not complete
    asked: float = field(default_factory=lambda: time.time())

    def labelled(self, label: str) -> list[Box]:
        return [box for box in self.boxes if box.label == label]


@dataclass
class Lookup:
    """What a provider shows of one ledger entry."""

    boxes: list[Box]  # those with the entry's label; first the one that is its `instance`
    absent: set[str]  # ids under which it shows no box of ours
    problem: ProviderError | None  # why there may be more than `boxes`
    awaited: bool  # a box that was asked for may yet appear
    doubt: str | None  # why a box may exist although none has the label, however long we wait


def list_boxes(provider: Provider) -> Listing:
    listing = Listing()
    try:
        with timeouts.limited(LIST_SECONDS):
            for page in provider.pages():
                listing.boxes += page
    except ProviderError as error:
        listing.problem = error
    return listing


def look_up(provider: Provider, entry: LedgerEntry, listing: Listing) -> Lookup:
    """Searches the list, asks for each known id that it lacks, and notes in the entry what was found."""
    hints = {*entry.ids, *filter(None, [entry.named_in_reply])}
    shown = {box.id: box for box in listing.boxes if box.id in hints}
    shown |= {box.id: box for box in listing.labelled(entry.label)}
    problem, absent = listing.problem, set()
    for instance in sorted(hints - shown.keys()):
        try:
            if box := provider.box(instance):
                shown[instance] = box
            else:
                absent.add(instance)
        except ProviderError as error:
            problem = error
    ours = [box for box in shown.values() if box.label == entry.label]
    if ours:
        entry.account = provider.account  # its key may have been replaced
        entry.note_alive([box.id for box in ours])
    entry.note_gone(absent)
    others = [box.id for box in shown.values() if box.label != entry.label]
    return Lookup(
        boxes=sorted(ours, key=lambda box: box.id != entry.instance),
        absent=absent | set(others),
        problem=problem,
        awaited=not entry.all_appeared and listing.asked < entry.appears_by,
        doubt=_doubt(provider, entry, others),
    )


def _doubt(provider: Provider, entry: LedgerEntry, others: list[str]) -> str | None:
    forget = f"if you know that it is gone: `orch rentals forget {entry.name}`"
    if entry.account != provider.account:
        return f"it was rented with another key or address, and this account does not show it ({forget})"
    for instance in others:
        # A reply that named a stranger is explained once our own box has been seen.
        if instance in entry.ids or not entry.ids:
            return (
                f"the provider gave it the id {instance}, but that box does not have the label "
                f"{entry.label}, so orch leaves it alone ({forget})"
            )
    return None
