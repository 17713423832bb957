"""Each column's results in order, with a shared place for those that cannot be told apart."""

from dataclasses import dataclass

from ..agent.protocol.probe import Probe
from ..analysis.compare import TIE_MARGIN, Verdict, compare
from ..records import Json
from .matrix import Column, Entry

UNDECIDED = "cannot tell"  # the trials show neither a tie nor a difference


@dataclass
class Standing:
    entry: Entry
    place: int
    shared: str = ""  # why it shares its place: "tie", "same figure" or UNDECIDED


@dataclass
class Ranking:
    column: Column
    standings: list[Standing]

    @property
    def leaders(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.place == 1]

    @property
    def differences(self) -> list[str]:
        """What differs between the results besides the hardware."""
        seen: dict[str, set[str]] = {}
        for standing in self.standings:
            for name, value in software(standing.entry).items():
                seen.setdefault(name, set()).add(value)
        return [
            f"{name} ({', '.join(sorted(values)[:4])}{', …' * (len(values) > 4)})"
            for name, values in seen.items()
            if len(values) > 1
        ]

    def chart(self) -> Json:
        return {
            "column": self.column.id,
            "bars": [[s.entry.id, s.place, s.shared] for s in self.standings],
        }


def software(entry: Entry) -> dict[str, str]:
    cell = entry.cell
    libraries = cell.details.get("libraries")
    cards = (cell.machine.probe or Probe()).cards(cell.gpu_indexes)
    found = {
        "runtime": cell.runtime,
        "GPU driver": cards[0].driver if cards else None,
        "BLAS": cell.details.get("blas"),
        **(libraries if isinstance(libraries, dict) else {}),
    }
    return {name: str(value) for name, value in found.items() if value}


def rank(column: Column) -> Ranking:
    standings: list[Standing] = []
    surest = None  # of the present group, the one whose interval's worse end is best
    for place, entry in enumerate(column.scored, start=1):
        # Against the first of the group, so that a chain of small steps does not become one long tie;
        # and against its surest, so that a noisy first does not hide a proven gap between the others.
        head = standings[standings[-1].place - 1] if standings else None
        shared = _closeness(entry, head.entry) if head else ""
        if head and shared and surest and (surest is head.entry or _closeness(entry, surest)):
            head.shared = UNDECIDED if head.shared == UNDECIDED else shared
            standings.append(Standing(entry, head.place, shared))
            surest = max(surest, entry, key=_at_worst)
        else:
            standings.append(Standing(entry, place))
            surest = entry
    return Ranking(column, standings)


def _ends(entry: Entry) -> tuple[float, float]:
    low, high = entry.result.ci_low, entry.result.ci_high
    return (entry.value, entry.value) if low is None or high is None else (low, high)


def _at_worst(entry: Entry) -> float:
    low, high = _ends(entry)
    return low if entry.column.higher_is_better else -high


def _closeness(entry: Entry, other: Entry) -> str:
    if entry.result.ci_low is None or other.result.ci_low is None:
        if all(e.row.is_imported and e.result.ci_low is None for e in (entry, other)):
            return "same figure" if entry.value == other.value else ""
        # A single trial proves no small gap, and none that is within its rival's interval.
        lows, highs = zip(*map(_ends, (entry, other)), strict=True)
        small = abs(entry.value - other.value) <= TIE_MARGIN * abs(other.value)
        return UNDECIDED if small or max(lows) <= min(highs) else ""
    found = compare(entry.result, other.result)
    if found.verdict is Verdict.TIE:
        return "tie"
    if found.ci_low is None:  # values that are not above zero have no ratio
        ends = [_ends(entry), _ends(other)]
        return UNDECIDED if max(low for low, _ in ends) <= min(high for _, high in ends) else ""
    return UNDECIDED if found.verdict is Verdict.UNKNOWN else ""
