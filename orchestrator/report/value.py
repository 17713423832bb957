"""Work per dollar and per joule. Each kind of cost is ranked by itself."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from ..records import Json
from ..text import dollars, short_number
from .matrix import Column, Entry
from .wording import SECONDS_PER

HOURLY, PURCHASE = "dollar of rent", "dollar of purchase price"


@dataclass
class Offer:
    entry: Entry
    cost: float  # dollars an hour, dollars, or watts
    price: str
    rate: float  # work a second
    worth: float
    best_trade: bool = False  # nothing else is as fast for less, or faster for the same


@dataclass(eq=False)
class Bargains:
    column: Column
    basis: str
    cost_unit: str
    worth_unit: str
    offers: list[Offer]  # best value first

    @cached_property
    def leaders(self) -> list[Offer]:
        """The best offer, and those whose intervals overlap its own."""
        first, *others = self.offers
        least = first.worth * min(_reach(first))
        return [first, *(offer for offer in others if least <= offer.worth * max(_reach(offer)))]

    @property
    def is_close(self) -> bool:
        return len(self.leaders) > 1

    def chart(self) -> Json:
        points = [[offer.entry.id, offer.cost, offer.best_trade] for offer in self.offers]
        return {"column": self.column.id, "costUnit": self.cost_unit, "points": points}


def bargains(column: Column) -> list[Bargains]:
    if not column.is_speed:
        return []
    work = _work_unit(column)
    found: dict[tuple[str, str, str], list[Offer]] = defaultdict(list)
    for entry in column.scored:
        if not 1e-100 < entry.value < 1e100:  # its worth must be a number above zero too
            continue
        rate = entry.value if column.higher_is_better else 1 / (entry.value * SECONDS_PER[column.unit])
        (usd, hourly), energy = entry.result.prices, entry.result.energy
        if hourly:
            offer = Offer(entry, hourly, f"{dollars(hourly)}/h", rate, rate * 3600 / hourly)
            found[HOURLY, "$ per hour", f"{work} per $"].append(offer)
        if usd:
            offer = Offer(entry, usd, dollars(usd), rate, rate / usd * 1000)
            found[PURCHASE, "purchase price, $", f"{work}/s per $1,000"].append(offer)
        if energy and energy.watts:
            offer = Offer(
                entry, energy.watts, f"{short_number(energy.watts, 3)} W", rate, rate / energy.watts
            )
            # A card's joules leave out the rest of its machine, so they are not ranked with a CPU's.
            found[f"joule ({energy.covers})", f"W ({energy.covers})", f"{work} per J"].append(offer)
    for offers in found.values():
        _mark_best_trades(offers)
        offers.sort(key=lambda offer: -offer.worth)
    return [Bargains(column, *key, offers) for key, offers in sorted(found.items())]


def _work_unit(column: Column) -> str:
    if not column.higher_is_better:
        return "runs"
    return column.unit[:-2] if column.unit.upper().endswith("/S") else column.unit[:-1]  # GFLOPS: GFLOP


def _mark_best_trades(offers: list[Offer]) -> None:
    fastest = None
    for offer in sorted(offers, key=lambda offer: (offer.cost, -offer.rate)):
        # A gap within the noise is no reason to pay more, nor to prefer either at one price.
        if fastest is None or offer.rate * min(_reach(offer)) > fastest.rate * max(_reach(fastest)):
            fastest = offer
        level = offer.rate * max(_reach(offer)) >= fastest.rate * min(_reach(fastest))
        offer.best_trade = offer.cost == fastest.cost and level


def _reach(offer: Offer) -> list[float]:
    """The ends of an offer's interval, as factors of its worth."""
    entry = offer.entry
    ends = (entry.result.ci_low, entry.result.ci_high)
    return [entry.column.speedup(end, entry.value) or 1 for end in ends if end is not None] or [1]
