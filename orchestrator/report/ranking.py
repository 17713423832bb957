"""Each column's results in order, with a shared place for those that cannot be told apart."""

from dataclasses import dataclass

from ..analysis.compare import compare
from ..records import Json
from .matrix import Column, Entry


@dataclass
class Standing:
    entry: Entry
    place: int
    shared: str = ""  # "tie", or "too close to call" when the trials show neither a tie nor a difference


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
    cards = (cell.machine.probe or {}).get("gpus") or []
    found = {
        "runtime": cell.runtime,
        "GPU driver": next(
            (gpu.get("driver") for gpu in cards if gpu.get("index") in cell.gpu_indexes), None
        ),
        "BLAS": cell.details.get("blas"),
        **(libraries if isinstance(libraries, dict) else {}),
    }
    return {name: str(value) for name, value in found.items() if value}


def rank(column: Column) -> Ranking:
    standings: list[Standing] = []
    for place, entry in enumerate(column.scored, start=1):
        # Against the first of the group, so that a chain of small steps does not become one long tie.
        head = standings[standings[-1].place - 1] if standings else None
        shared = _closeness(entry, head.entry) if head else ""
        if head and shared:
            if head.shared != "too close to call":
                head.shared = shared
            place = head.place
        standings.append(Standing(entry, place, shared))
    return Ranking(column, standings)


def _closeness(entry: Entry, head: Entry) -> str:
    if entry.result.ci_low is None or head.result.ci_low is None:
        return "same figure" if entry.value == head.value else ""
    verdict = compare(entry.result, head.result).verdict
    return {"tie": "tie", "unknown": "too close to call"}.get(verdict, "")
