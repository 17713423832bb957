"""What a reader of a ranking must be told: what was left out, and what makes a score less sure."""

from collections import defaultdict
from collections.abc import Iterator

from ...agent.protocol.notice import Notice
from ...records import cards_of
from ...text import listing
from .. import fairness, old_figures, sampled, speed, table_runs
from . import sweeps
from .standings import Ranking

_MUCH_OLDER = 7 * 86400


def of(ranking: Ranking) -> list[Notice]:
    return [*left_out(ranking), *_bases(ranking), *_results(ranking), *_prices(ranking)]


def left_out(ranking: Ranking) -> Iterator[Notice]:
    by_reason = defaultdict(list)
    for name, reason in ranking.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield Notice(reason.kind, f"Left out: {listing(names, 8)} ({reason.message}).")


def _bases(ranking: Ranking) -> Iterator[Notice]:
    ranked = {standing.entrant: standing.name for standing in ranking.ranked}
    for name, basis in ranking.bases.items():
        yield from basis.notes
        if swept := sweeps.parameters(basis):
            cause = f"{name} counts as the mean over {listing(swept)}, not at the best"
            yield Notice("swept", f"{cause}. `orch compare --by {swept[0]}` compares the values.")
        if basis.idle:
            message = f"{name} counts because it was named, but was underused on {listing(basis.idle)}."
            yield Notice("underused", message)
        if not basis.edition.higher_is_better and speed.is_speed(basis.edition.unit, True):
            cause = f"{name} is ranked lowest first, although {basis.edition.unit} is a rate"
            advice = "If more is better, give its metric `higher_is_better: true` and run it again."
            yield Notice("direction", f"{cause}. {advice}")
        for index, title in enumerate(basis.titles.values()):
            cells = [(called, basis.choices[entrant][index].best.cell) for entrant, called in ranked.items()]
            if unlike := fairness.unlike_precisions(cells):
                yield Notice("other-precision", f"{title}: {unlike}")
    if unlike := fairness.unlike_torches((s.name, r.cell) for s in ranking.ranked for r in s.results):
        yield Notice("other-torch", unlike)
    if quick := [name for name, basis in ranking.bases.items() if basis.edition.quick]:
        advice = "They use small sizes, so run every host without --quick before you decide."
        yield Notice("quick", f"Quick results count for {listing(quick, 8)}. {advice}")


def _results(ranking: Ranking) -> Iterator[Notice]:
    if single := [standing.name for standing in ranking.ranked if not standing.score.has_interval]:
        cause = "a single trial or imported figure has none, so a small gap may be chance"
        which = "any machine" if len(single) == len(ranking.ranked) > 1 else listing(single)
        yield Notice("no-interval", f"No interval for {which}: {cause}.")
    unlike = defaultdict(list)
    for standing in ranking.ranked:
        for warning in (w for r in standing.results for w in r.cell.warnings if w.kind == "other-test"):
            unlike[warning.message].append(standing.name)
    for message, names in unlike.items():
        yield Notice("other-test", f"{listing(names)}: {message}")
    dated = [
        f"{result.cell.workload} on {standing.name} ({table_runs.day_of(result.cell.run)})"
        for standing in ranking.ranked
        for result in standing.results
        if table_runs.stamp_of(result.cell.run) and old_figures.KIND in result.notes
    ]
    if dated:
        yield Notice(old_figures.KIND, f"Older than the machine's latest row in its table: {listing(dated)}.")
    if hot := [s.name for s in ranking.ranked if any(result.throttle.fault for result in s.results)]:
        yield Notice("throttled", f"Throttled in a result that counts: {listing(hot)}.")
    older = {
        standing.name: table_runs.day_of(choice.best.cell.run)
        for standing in ranking.ranked
        for part in standing.parts.values()
        for choice in part.choices.values()
        if any(other.cell.run.time - choice.best.cell.run.time > _MUCH_OLDER for other in choice.results)
    }
    if older:
        which = listing(f"{name} ({when})" for name, when in older.items())
        message = f"The best setting was measured long before the latest result on {which}. Measure it again."
        yield Notice("old-setting", message)


def _prices(ranking: Ranking) -> Iterator[Notice]:
    larger = [
        standing.entrant.state.host
        for standing in ranking.ranked
        if 0 < len(cards_of(standing.entrant.device)) < len(sampled.probe(standing.results[0].cell).gpus)
        and any(standing.prices)
    ]
    if larger:
        message = f"A price is the whole host's, but only some cards of {listing(larger)} are in each score."
        yield Notice("whole-price", message)
