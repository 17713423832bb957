"""A cell together with everything that is judged of it."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from ..agent import stats
from ..agent.protocol.notice import Notice
from ..records import Case, Cell, Measure, Status
from ..text import listing, number, percent
from . import attempts, nodes, sampled, underuse
from .energy import Energy
from .past import Drift, Past
from .speed import is_speed
from .throttle import Throttle

if TYPE_CHECKING:
    from ..store import Store


class MetricResult(NamedTuple):
    value: float | None
    ci_low: float | None
    ci_high: float | None
    unit: str
    higher_is_better: bool | None

    @property
    def figure(self) -> str:
        return "" if self.value is None else f"{number(self.value)} {self.unit}".rstrip()

    @property
    def interval(self) -> str:
        if self.ci_low is None or self.ci_high is None:
            return ""
        return f"{number(self.ci_low)} to {number(self.ci_high)}"

    def describe(self, name: str) -> str:
        return f"{name} {self.figure}" + (f" ({self.interval})" if self.interval else "")


class Result:
    """A cell's score and interval. The throttle verdict, warnings and energy need its traces loaded."""

    def __init__(self, cell: Cell, past: Past | None = None) -> None:
        self.cell, self._past = cell, past
        self._drifts: dict[str, Drift] = {}
        found = stats.estimate(values) if (values := cell.values) else None
        self.value = found.value if found else None
        self.ci_low, self.ci_high = (found.low, found.high) if found else (None, None)

    def drift(self, measure: Measure) -> Drift:
        """Of one of the cell's metrics. Without a `past`, it is assumed."""
        if measure.name not in self._drifts:
            self._drifts[measure.name] = (self._past or Past()).drift(self.cell, measure)
        return self._drifts[measure.name]

    @property
    def has_old_direction(self) -> bool:
        return bool(self._past and self._past.directions.is_old(self.cell))

    @cached_property
    def case(self) -> Case:
        return self.cell.case

    @cached_property
    def measures(self) -> dict[str, Measure]:
        return {measure.name: measure for measure in self.cell.measures}

    @cached_property
    def metrics(self) -> dict[str, MetricResult]:
        """By name, the score first."""
        score, *further = self.measures.values()
        own = MetricResult(self.value, self.ci_low, self.ci_high, score.unit, score.higher_is_better)
        found = {score.name: own}
        for name, unit, higher_is_better, values in further:
            found[name] = MetricResult(*stats.estimate(values), unit, higher_is_better)
        return found

    @property
    def further_metrics(self) -> dict[str, MetricResult]:
        return {name: metric for name, metric in self.metrics.items() if name != self.cell.metric}

    @cached_property
    def throttle(self) -> Throttle:
        return nodes.judge(self.cell)

    @cached_property
    def energy(self) -> Energy | None:
        return nodes.measure_energy(self.cell)

    @cached_property
    def warnings(self) -> list[Notice]:
        """The cell's warnings, with at most one of each kind from its trials, which repeat themselves."""
        cell = self.cell
        from_trials = {warning.kind: warning for trial in cell.trials for warning in trial.warnings}
        recorded = [*cell.warnings, *from_trials.values()]
        judged = [*self._dropped(), *nodes.warnings(cell), *underuse.warnings(cell)]
        judged += self._past.old_figures.warnings(cell) if self._past else []
        return list(dict.fromkeys([*self._noise(), *recorded, *judged]))

    @property
    def notes(self) -> list[str]:
        """A word or two for each doubt about a good result."""
        if self.value is None:
            return []
        throttled = [f"throttled: {self.throttle.kind}"] if self.throttle.throttled else []
        return [*throttled, *dict.fromkeys(warning.kind for warning in self.warnings)]

    @property
    def is_speed(self) -> bool:
        """Whether "faster" is true of a better score. One that no `metric` declares is taken for a rate."""
        is_undeclared = any(warning.kind == "undeclared-metric" for warning in self.cell.warnings)
        return is_undeclared or is_speed(self.cell.unit, self.cell.higher_is_better)

    def _dropped(self) -> list[Notice]:
        given = (name for trial in self.cell.trials if trial.status is Status.OK for name in trial.metrics)
        if self.value is None or not (names := [name for name in given if name not in self.measures]):
            return []
        cause = "Every trial must give a metric, in one unit and direction."
        return [Notice("metric-dropped", f"Left out: {listing(names)}. {cause}")]

    def _noise(self) -> list[Notice]:
        values = self.cell.values
        # A variant's verdict has taken its noise into account.
        if not values or self.cell.variant is not None or not stats.is_noisy(values):
            return []
        share = stats.variation(values)
        by = f"by {percent(share)}" if share < 1 else "widely"
        message = (
            f"Its {len(values)} trials varied {by}, from {min(values):.4g} to "
            f"{f'{max(values):.4g} {self.cell.unit}'.rstrip()}. Look for other load on the machine; "
            "`orch ab` finds small differences despite it."
        )
        return [Notice("noisy", message)]

    @property
    def prices(self) -> tuple[float | None, float | None]:
        """The purchase price and the rent an hour of all its nodes. A cluster's prices are those of one."""
        machine, count = self.cell.machine, nodes.count(self.cell)
        return machine.usd and machine.usd * count, machine.usd_per_hour and machine.usd_per_hour * count

    @property
    def ranked_prices(self) -> tuple[float | None, float | None]:
        """Those that its speed is set against. They buy a whole card, so a partition has none."""
        return (None, None) if sampled.shares_its_card(self.cell) else self.prices

    @property
    def cost_usd(self) -> float | None:
        """The rent for the time that its trials took."""
        price = self.prices[1]
        seconds = [trial.seconds for trial in self.cell.trials if trial.seconds is not None]
        return price * sum(seconds) / 3600 if price is not None and seconds else None


def judge(results: list[Result], store: "Store") -> None:
    """Works out the throttle verdicts and warnings, with only a few cells' traces in memory at a time."""
    by_cell = {id(result.cell): result for result in results}
    for batch in store.with_traces([result.cell for result in results]):
        for cell in batch:
            _ = by_cell[id(cell)].throttle, by_cell[id(cell)].warnings


def latest(cells: list[Cell]) -> list[Result]:
    """The latest attempts, with all the cells as their past."""
    past = Past(cells)
    return [Result(cell, past) for cell in attempts.latest(cells)]
