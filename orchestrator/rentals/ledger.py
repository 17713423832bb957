"""The record of every box that we asked for, written before the asking.

Every command reads it, so this module imports nothing slow and uses no network.
"""

import fcntl
import time
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ..errors import BadInput
from ..store import Store
from ..text import dollars

TOPIC = "rentals"
FOLDER_PREFIX = "orch-rental-"
LOCK_FILE = "controller.lock"


@dataclass
class LedgerEntry:
    label: str
    provider: str
    account: str  # Provider.account
    run: int
    host: str
    usd_per_hour: float
    traffic_usd: float
    created: float
    deadline: float  # when its share of the cap is spent
    appears_by: float  # a box with no id that is not listed by then was never made
    folder: str  # holds its login key, its host key, and the lock of its controller
    instance: str | None = None
    ended: float | None = None  # set only once the provider has shown that there is no such box

    @property
    def name(self) -> str:
        """What the user calls it in `orch rentals destroy`."""
        return self.instance or self.label

    @property
    def title(self) -> str:
        return f"{self.provider} instance {self.name} ({self.host})"

    @property
    def left_behind(self) -> bool:
        """Whether the box may be alive with no controller to destroy it."""
        return not self.ended and not self.in_use

    @property
    def cost_usd(self) -> float:
        """An estimate that errs high: every second since the create call, at the full price."""
        if self.ended and not self.instance:
            return 0.0
        hours = max((self.ended or time.time()) - self.created, 0) / 3600
        return self.traffic_usd + self.usd_per_hour * hours

    @property
    def in_use(self) -> bool:
        """Whether the controller that rented it still runs. A lock, unlike a pid, dies with its process."""
        try:
            with (Path(self.folder) / LOCK_FILE).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def save(store: Store, entry: LedgerEntry) -> None:
    store.set_note(TOPIC, entry.label, asdict(entry))


def erase(store: Store, entry: LedgerEntry) -> None:
    store.set_note(TOPIC, entry.label, None)


def entries(store: Store) -> list[LedgerEntry]:
    known = {field.name for field in fields(LedgerEntry)}  # a later version may have added more
    notes = store.notes(TOPIC).values()
    found = [LedgerEntry(**{key: value for key, value in note.items() if key in known}) for note in notes]
    return sorted(found, key=lambda entry: entry.created)


def named(store: Store, ids: list[str]) -> list[LedgerEntry]:
    """The entries with these instance ids or labels. Any other box is refused."""
    known = entries(store)
    for name in ids:
        if not any(name in (entry.instance, entry.label) for entry in known):
            raise BadInput(
                f"orch did not rent instance {name} through this store, and touches no other box. "
                "See `orch rentals`, or use the provider's console"
            )
    return [entry for entry in known if entry.instance in ids or entry.label in ids]


def alive_warning(store: Store) -> str | None:
    """A warning about the boxes that no controller looks after any more, if there are any."""
    lines = [
        f"{entry.provider} instance {entry.name} ({entry.host}, run {entry.run:04d}) may still be alive "
        f"at {dollars(entry.usd_per_hour)} an hour, up to {dollars(entry.cost_usd)} so far."
        for entry in entries(store)
        if entry.left_behind
    ]
    advice = "See `orch rentals`, and end the billing with `orch rentals destroy --all`."
    return "\n".join([*lines, advice]) if lines else None
