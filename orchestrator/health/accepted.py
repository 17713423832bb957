"""What the user has accepted as normal, kept in the store by the target that was named."""

from collections.abc import Iterator
from itertools import product

from ..analysis import targets
from ..errors import BadInput
from ..inventory import Inventory
from ..records import device_name
from ..store import Store
from ..store import history as stored_history
from ..store.trends import Acceptance
from ..text import suggest
from . import scope

_TOPIC = "accepted"

_Place = tuple[str, str | None, str | None]  # host, device, label


def read(store: Store) -> list[Acceptance]:
    return list(_by_target(store).values())


def accept(store: Store, target: str, inventory: Inventory | None = None) -> None:
    """Takes the present state of a target, or of one metric of it, as its normal one."""
    history = stored_history.read(store)
    states = {(s.host, s.device, s.label) for s in history.series}
    states |= {(host, None, visit.label) for host, visits in history.visits.items() for visit in visits}
    # A card can have a finding without having been measured.
    for host, visits in history.visits.items():
        if seen := next((visit for visit in reversed(visits) if visit.hardware), None):
            cards = range(len(seen.hardware.cards) if seen.hardware else 0)
            states |= {(host, device, seen.label) for device in ("cpu", *(device_name([i]) for i in cards))}
    whole = {name: place for state in states for name, place in _spellings(*state)}
    by_metric = {
        f"{name}/{series.metric.name}": (place, series.metric.name)
        for score in history.series
        for series in (score, *score.further)
        if series.metric
        for name, place in _spellings(series.host, series.device, series.label)
    }
    if target not in whole and target not in by_metric:
        choices = [name for name in by_metric if name.startswith(target.rpartition("/")[0] + "/")]
        if choices:
            raise BadInput(f"{target!r} names no metric that is judged. {suggest(target, sorted(choices))}")
        hint = targets.hint(target, whole) if whole else "Run it first."
        if set(target) & set("*?[,"):
            hint = "--accept takes no pattern: give it once for each host. In bash: --accept=gpu-{01..12}"
        raise BadInput(f"Nothing has been measured on {target!r}. {hint}")
    place, *metric = (whole[target],) if target in whole else by_metric[target]
    visits = history.visits[place[0]]
    scope.leave_out_one_offs(store, inventory, store.runs(), history)  # hiding one must not undo this
    run = max(visit.run for visit in history.visits.get(place[0], visits))
    store.set_note(_TOPIC, target, [*place, run, *metric])


def resting_on(store: Store, run: int) -> list[str]:
    """The targets that count as accepted only while this run is not hidden."""
    return [target for target, each in _by_target(store).items() if each.run == run]


def rename_host(store: Store, old: str, new: str) -> None:
    """What was accepted of a host follows it. Where both names have the same target, the later word holds."""
    with store.transaction():
        known = _by_target(store)
        for target, each in known.items():
            if each.host == old:
                renamed = new + target.removeprefix(old)
                run = max(each.run, known.get(renamed, each).run)
                store.set_note(_TOPIC, target, None)
                metric = [each.metric] if each.metric else []
                store.set_note(_TOPIC, renamed, [new, each.device, each.label, run, *metric])


def _by_target(store: Store) -> dict[str, Acceptance]:
    return store.notes(_TOPIC, lambda note: Acceptance(*note))


def _spellings(host: str, device: str | None, label: str | None) -> Iterator[tuple[str, _Place]]:
    """The targets that cover a place. Names may hold ':', '@' and '/', so a target's text is never split."""
    for place in product([host], (None, device), (None, label)):
        yield targets.spell(*place), place
