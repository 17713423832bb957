"""One cap for all the boxes of a run.

Each box is granted a share before it is rented, which gives it a deadline. The shares never add up to more
than the cap, so it holds even if the controller dies and each box is left to its own dead-man timer.
"""

import threading
import time

from ..errors import Exit, OrchError
from ..text import dollars
from .ledger import LedgerEntry
from .provider import Offer

WIND_DOWN_SECONDS = 60  # before its deadline, a box's work is stopped and collected
DESTROY_SECONDS = 20  # before its deadline, it is destroyed, collected or not
PRICE_SLACK = 1.05  # a box may turn out this much dearer than its offer


class CapReached(OrchError):
    """What is left of --max-cost pays for no more."""

    exit_code = Exit.INCOMPLETE


class Budget:
    def __init__(self, cap: float, first_offers: dict[str, Offer]) -> None:
        self.cap = cap
        self._waiting = dict(first_offers)  # hosts that have no box yet, and for which money is kept
        self._granted: dict[str, float] = {}  # by host, for the box that it has now
        self._entries: list[LedgerEntry] = []
        self._lock = threading.Lock()

    @property
    def spent_usd(self) -> float:
        return sum(entry.cost_usd for entry in self._entries)

    def grant(self, host: str, offer: Offer, longest: float | None) -> float:
        """The deadline for a box from this offer, at most `longest` seconds away."""
        with self._lock:
            ended = sum(entry.cost_usd for entry in self._entries if entry.ended)
            self._granted.pop(host, None)
            self._waiting[host] = offer
            left = self.cap - ended - sum(self._granted.values())
            seconds = seconds_paid(left, list(self._waiting.values()))
            if seconds <= WIND_DOWN_SECONDS:
                raise CapReached(
                    f"what is left of the cost cap of {dollars(self.cap)} does not pay for another box. "
                    "Raise --max-cost"
                )
            seconds = min(seconds, longest or seconds)
            self._granted[host] = cost_of(seconds, [self._waiting.pop(host)])
            return time.time() + seconds

    def count(self, entry: LedgerEntry) -> None:
        with self._lock:
            self._entries.append(entry)

    def release(self, host: str) -> None:
        """The host wants no more boxes. One that leaked keeps its share."""
        with self._lock:
            self._waiting.pop(host, None)
            if all(entry.ended for entry in self._entries if entry.host == host):
                self._granted.pop(host, None)


def cost_of(seconds: float, offers: list[Offer]) -> float:
    """The most that these boxes cost in that time."""
    return sum(offer.traffic_usd + offer.usd_per_hour * PRICE_SLACK * seconds / 3600 for offer in offers)


def seconds_paid(amount: float, offers: list[Offer]) -> float:
    """For how long the amount pays for all these boxes."""
    return (amount - cost_of(0, offers)) / (cost_of(1, offers) - cost_of(0, offers))
