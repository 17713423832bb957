"""A cell together with everything that is judged of it."""

from functools import cached_property
from typing import TYPE_CHECKING

from ..agent import stats
from ..records import Cell, Json

if TYPE_CHECKING:
    from .energy import Energy
    from .throttle import Throttle


class Result:
    """The throttle verdict, warnings and energy need the cell's traces loaded."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell

    @cached_property
    def _estimate(self) -> tuple[float | None, float | None, float | None]:
        values = self.cell.values
        return stats.estimate(values) if values else (None, None, None)

    @property
    def value(self) -> float | None:
        return self._estimate[0]

    @property
    def ci_low(self) -> float | None:
        return self._estimate[1]

    @property
    def ci_high(self) -> float | None:
        return self._estimate[2]

    @cached_property
    def throttle(self) -> "Throttle":
        from .nodes import judge

        return judge(self.cell)

    @cached_property
    def energy(self) -> "Energy | None":
        from .nodes import measure_energy

        return measure_energy(self.cell)

    @cached_property
    def warnings(self) -> list[Json]:
        """At most one of each kind from the trials, which tend to repeat themselves."""
        from . import nodes

        cell = self.cell
        from_trials = {w["kind"]: w for trial in cell.trials for w in trial.warnings}
        found: list[Json] = [*self._noise(), *cell.warnings, *from_trials.values(), *nodes.warnings(cell)]
        return list({(w["kind"], w["message"]): w for w in found}.values())

    def _noise(self) -> list[Json]:
        values = self.cell.values
        if not values or not stats.is_noisy(values):
            return []
        message = (
            f"The interval is wider than 2 %: {len(values)} trials ranged from {min(values):.4g} to "
            f"{max(values):.4g} {self.cell.unit}. Repeat on a quiet machine, or with more --trials."
        )
        return [{"kind": "noisy", "message": message}]

    @property
    def prices(self) -> tuple[float | None, float | None]:
        """The purchase price and the rent an hour of all its nodes. A cluster's prices are those of one."""
        from .nodes import count

        machine, nodes = self.cell.machine, count(self.cell)
        return machine.usd and machine.usd * nodes, machine.usd_per_hour and machine.usd_per_hour * nodes

    @property
    def cost_usd(self) -> float | None:
        """The rent for the time that its trials took."""
        price = self.prices[1]
        seconds = [trial.seconds for trial in self.cell.trials if trial.seconds is not None]
        return price * sum(seconds) / 3600 if price is not None and seconds else None
