"""Lets imported scores stand beside one of our workloads, on the user's word."""

from ..agent.protocol.notice import Notice
from ..errors import BadInput
from ..inventory import catalog
from ..inventory.values import parse_value
from ..records import Params, format_params, format_value
from ..text import suggest
from .figures import known_unit
from .scores import Score


def rank_with(text: str, scores: list[Score]) -> None:
    """`text` is a built-in workload, then NAME=VALUE for each parameter that is not at its default."""
    name, *settings = text.split() or [""]
    workloads = catalog()
    if name not in workloads:
        raise BadInput(f"--rank-with: '{name}' is no built-in workload. {suggest(name, workloads)}")
    ours = workloads[name]
    params = _params(name, ours.params, settings)
    unit, higher = ours.metric.unit, ours.metric.higher_is_better
    message = (
        f"Imported, and ranked with {' '.join([name, format_params(params)]).strip()} on the user's word: "
        "nothing shows that it was measured the same way or with these parameters."
    )
    for score in scores:
        if (known_unit(score.unit) or score.unit, score.higher_is_better) != (
            known_unit(unit) or unit,
            higher,
        ):
            raise BadInput(
                f"{name} is measured in {unit} ({'higher' if higher else 'lower'} is better), and "
                f"these figures are in {score.unit}. Convert them, or leave --rank-with out."
            )
        score.workload, score.version, score.params = name, str(ours.version), params
        score.metric, score.unit = ours.metric.name, unit
        if score.values:
            score.warnings.append(Notice("mapped", message))


def _params(workload: str, defaults: dict[str, list], settings: list[str]) -> Params:
    chosen = dict(defaults)
    for setting in settings:
        name, _, word = setting.partition("=")
        if name not in defaults or not word:
            raise BadInput(
                f"--rank-with: '{setting}' is not NAME=VALUE of {workload}. {suggest(name, defaults)}"
            )
        try:
            chosen[name] = [parse_value(word)]
        except ValueError as error:
            raise BadInput(f"--rank-with: {error}.") from error
    for name, values in chosen.items():
        if len(values) > 1:
            raise BadInput(
                f"{workload} is measured with several values of {name}. Say which, as in "
                f"--rank-with '{workload} {name}={format_value(values[0])}'."
            )
    return {name: values[0] for name, values in chosen.items()}
