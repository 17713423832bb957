"""A ranking's sentences and columns as plain text, for the terminal and for Markdown."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..analysis.ranking import answer, sweeps
from ..analysis.ranking.overview import Overview
from ..analysis.ranking.standings import Order, Ranking, Standing
from ..records import FAILURES, MISSING, format_params
from ..text import commas, count, dollars, estimated_duration, listing, ratio, short_number


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_figure: bool = False


def opening(overview: Overview) -> list[str]:
    found = overview.ranking
    lines = [str(sentence) for sentence in answer.sentences(found)]
    if _is_one_host(found):
        lines = [*_best_settings(found), *lines]
    if not found.ranked:
        lines = [f"Nothing can be ranked: {_why_nothing(overview)}"]
    lines = lines or [f"{found.ranked[0].name} is the only machine that can be ranked."]
    if wider := overview.fallback:
        by = f"By {listing(wider.weights, len(wider.weights))}, which more hosts have"
        lines += [f"{by}, {sentence}" for sentence in answer.sentences(wider)]
    elif len(found.ranked) == 1:
        lines += map(str, answer.challenge(found))
    extent = [answer.extent(found, overview.apart)] if len(found.ranked) > 1 and overview.apart else []
    return [*lines, *_job(overview), *_break_even(overview), *extent]


def _is_one_host(ranking: Ranking) -> bool:
    return len({standing.entrant.state.host for standing in ranking.ranked}) == 1


def _why_nothing(overview: Overview) -> str:
    ranking = overview.ranking
    if not ranking.weights and any(reason.kind != "no-result" for reason in ranking.left_out.values()):
        return "every workload is left out."
    if unmeasured := [name for name in ranking.weights or ranking.left_out if name not in ranking.bases]:
        tried = (r.cell for s in overview.apart for name in unmeasured for r in s.entrant.attempts(name))
        if lost := [cell for cell in tried if cell.status in FAILURES | MISSING and not cell.run.source]:
            last = max(lost, key=lambda cell: cell.run.recency)
            run = last.run.name
            return (
                f"the latest attempt at {last.workload}, in run {run}, has no result: {last.status}. "
                f"`orch run --retry {run}` repeats it. After `orch store hide {run}`, any before it counts."
            )
        return f"no host has a result of {listing(unmeasured)}. Measure it with `orch run`."
    return "no machine has every workload. Measure what is missing, or name fewer in --workloads."


def _best_settings(ranking: Ranking) -> list[str]:
    best_first = (each.item for each in ranking.speed.placed)
    return [f"On {s.name}, {sentence}" for s in best_first for sentence in _what_to_set(s, ranking)]


def _what_to_set(standing: Standing, ranking: Ranking) -> Iterator[answer.Sentence]:
    """A host without a rival is told the best value of any parameter, as in the report."""
    for name, part in standing.parts.items():
        if sweeps.parameters(ranking.bases[name]) and _is_one_host(ranking):
            tried = (result for choice in part.choices.values() for result in choice.results)
            yield from (sentence for sentence, _ in sweeps.best_of(tried))
        else:
            choices = part.choices.items()
            yield from (answer.best_setting(title, each) for title, each in choices if len(each.results) > 1)


def _job(overview: Overview) -> list[str]:
    if not overview.job:
        return []
    quotes = [(s.name, quote) for s in overview.listed if (quote := overview.quote(s))]
    times = _span([(quote.seconds.value, name) for name, quote in quotes], estimated_duration)
    costs = _span([(quote.usd, name) for name, quote in quotes if quote.usd], dollars)
    return [f"The job, {overview.job.title}, takes {times}." + (f" It costs {costs}." if costs else "")]


def _span(figures: list[tuple[float, str]], spell: Callable[[float], str]) -> str:
    if not figures:
        return ""
    (least, first), (most, last) = min(figures), max(figures)
    if spell(least) == spell(most):
        return f"{spell(least)} on {listing(name for _, name in figures)}"
    return f"from {spell(least)} on {first} to {spell(most)} on {last}"


def _break_even(overview: Overview) -> list[str]:
    if not (found := overview.break_even) or not found.rental:
        return []
    soonest, months = min(found.months.items(), key=lambda each: each[1])
    rented = "it" if soonest is found.rental else found.rental.name
    use = f"At {short_number(found.hours)} hours a month"
    return [f"{use}, buying {soonest.name} beats renting {rented} after {short_number(months, 3)} months."]


def table_rows(overview: Overview) -> list[Standing]:
    """The ranked machines, and the others on which the job has a time."""
    return [standing for standing in overview.listed if not standing.missing or overview.quote(standing)]


def columns(overview: Overview) -> list[list[Column]]:
    """In groups that belong side by side. The first column is the place, and the second the name."""
    found, rows = overview.ranking, table_rows(overview)
    places = {each.item: each.mark for each in found.speed.placed}

    def column(heading: str, cell: Callable[[Standing], str | None], is_figure: bool = True) -> Column:
        return Column(heading, [cell(standing) or "" for standing in rows], is_figure)

    def priced(heading: str, order: Order, index: int) -> list[Column]:
        prices = {standing: dollars(standing.prices[index] or 0) for standing in order.scores}
        values = {s: ratio(score.estimate(order.unit).value) for s, score in order.scores.items()}
        value = ("Value to buy", "Value to rent")[index]
        return [column(heading, prices.get), column(value, (values if len(values) > 1 else {}).get)]

    def job_time(standing: Standing) -> str | None:
        return estimated_duration(*quote.seconds) if (quote := overview.quote(standing)) else None

    def job_cost(standing: Standing) -> str | None:
        return dollars(quote.usd) if (quote := overview.quote(standing)) and quote.usd else None

    def job_setting(standing: Standing) -> str | None:
        """Only where it is not one that the score has."""
        quote = overview.quote(standing)
        is_other = quote and (standing.missing or quote.result not in standing.results)
        return format_params(quote.setting) if quote and is_other else None

    def months(standing: Standing) -> str | None:
        return f"{short_number(after, 3)} months" if (after := overview.months(standing)) else None

    groups = [
        [
            column("Place", lambda s: places.get(s, "-"), False),
            column("Machine", lambda s: s.name, False),
            column("Hardware", lambda s: s.hardware, False),
            column("Score", lambda s: None if s.missing else _score(s, found.speed)),
        ],
        [*priced("Price", found.purchase, 0), *priced("Rent/h", found.rent, 1), column("Break-even", months)],
        [
            column("Job time", job_time),
            column("Job cost", job_cost),
            column("Job setting", job_setting, False),
        ],
        [column("Settings", _setting, False)],
        [column("Caveats", lambda s: _caveats(s, overview), False)],
    ]
    return [used for group in groups if (used := [each for each in group if any(each.cells)])]


def _score(standing: Standing, order: Order) -> str:
    value, low, high = standing.score.estimate(order.unit)
    return ratio(value) + (f" ({ratio(low)} to {ratio(high)})" if low and high else "")


def _setting(standing: Standing) -> str:
    if standing.missing:
        return ""
    each = {title: format_params(setting) for title, setting in standing.settings.items()}
    if each.keys() == standing.parts.keys() and len(set(each.values())) == 1:
        return each.popitem()[1]
    return "; ".join(f"{title}: {setting}" for title, setting in each.items())


def _caveats(standing: Standing, overview: Overview) -> str:
    return commas(*(note for result in overview.results(standing) for note in result.notes))


def legend(overview: Overview) -> list[str]:
    """What counted, and how to read the table."""
    found = overview.ranking
    if not found.weights:
        return []
    is_even = len(set(found.weights.values())) == 1
    counted = []
    for name, weight in found.weights.items():
        cases = len(found.bases[name].titles) if name in found.bases else 1
        remarks = commas(not is_even and f"weight {weight:g}", cases > 1 and f"mean of {cases} cases")
        counted.append(name + (f" ({remarks})" if remarks else ""))
    equally = ", equally" if is_even and len(counted) > 1 else ""
    lines = [f"Counted{equally}: {listing(counted, len(counted))}."]
    if found.ranked:
        has_value = max(len(found.purchase.placed), len(found.rent.placed)) > 1
        keys = [
            "The best score is 1.",
            has_value and "So is the best value, which is score per dollar.",
            any(standing.score.has_interval for standing in found.ranked) and "Intervals are 95 %.",
            any(each.shared for each in found.speed.placed) and "= marks a place that is shared.",
        ]
        lines.append(" ".join(key for key in keys if key))
    return lines


def settings(overview: Overview) -> list[str]:
    """Those that `opening` does not have."""
    return [] if _is_one_host(overview.ranking) else _best_settings(overview.ranking)


def apart(overview: Overview) -> list[tuple[list[str], str]]:
    """The names of the machines that lack the same, and what that is."""
    folded = defaultdict(list)
    for standing in overview.apart:
        by_reason = defaultdict(list)
        for workload, reason in standing.missing.items():
            by_reason[reason].append(workload)
        lack = "; ".join(f"{listing(names, len(names))}: {reason}" for reason, names in by_reason.items())
        folded[lack].append(standing.name)
    return [(names, lack) for lack, names in folded.items()]


def other_group(ranking: Ranking) -> str:
    names = [standing.name for standing in (*ranking.ranked, *ranking.apart)]
    which = f"{count(len(names), 'machine')} with other workloads ({listing(names)})"
    return f"Ranked separately: {which}."
