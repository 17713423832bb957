"""The `after` commands that are owed. Each is stored before its host is drained, until it has succeeded."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ..records import Run
from . import Store, damage, origin
from .ongoing import Ongoing

_TOPIC = "after"


class Debt(BaseModel):
    run: int
    uid: str
    suite: str
    host: str
    command: str
    folder: Path
    timeout: float
    since: float
    stage: Literal["held", "paying", "failed"] = "held"  # `held` while its run needs the host
    failure: str | None = None  # of the last try, which may have been an earlier run's
    attended: bool = False  # a controller took it on and has not detached. An older orch did not note that
    drained: bool = False  # a `before` has succeeded, so the host has a place in `hosts_at_once`
    taken_from: list[int] = []  # the earlier runs that owed it, which an alert may have named

    @property
    def key(self) -> str:
        return f"{self.run} {self.host}"

    @property
    def was_tried(self) -> bool:
        return self.stage != "held"

    @property
    def shown(self) -> str:
        return self.command.replace("{host}", self.host).strip()

    @property
    def cause(self) -> str:
        what = self.failure if self.stage == "failed" else "has not run to its end"
        return f"the `after` of suite {self.suite} {what}"

    @property
    def problem(self) -> str:
        return f"{self.host} may still be drained: {self.cause}"

    def is_followed(self, store: Store) -> bool:
        """Whether its run has a controller, which will see to it."""
        return Ongoing(store, Run(self.run, self.uid, self.since)).is_controlled()


def owed(store: Store, run: Run | None = None) -> list[Debt]:
    """A backup owes nothing that its original can pay: the host may since have been drained on purpose."""
    found = store.notes(_TOPIC, Debt.model_validate, "See by hand that its host is not left drained.")
    chosen = [debt for debt in found.values() if run is None or debt.run == run.id]
    runs = {debt.run: Run(debt.run, debt.uid, debt.since) for debt in chosen}
    theirs = {each.id for each in runs.values() if _is_left_to_the_original(store, each)}
    return [debt for debt in chosen if debt.run not in theirs]


def overdue(store: Store) -> list[Debt]:
    """Those that no controller will see to."""
    if not (unfollowed := {debt.key for debt in owed(store) if not debt.is_followed(store)}):
        return []
    # The caller may be reading an earlier state of the store, since which a controller has paid and left.
    with closing(Store(store.folder)) as present:
        return [debt for debt in owed(present) if debt.key in unfollowed]


def save(store: Store, debt: Debt) -> None:
    store.set_note(_TOPIC, debt.key, debt.model_dump(mode="json"))


def forget(store: Store, given_up: Iterable[Debt]) -> None:
    for debt in given_up:
        store.set_note(_TOPIC, debt.key, None)


def _is_left_to_the_original(store: Store, run: Run) -> bool:
    if not (source := origin.of(store, run.id)):
        return False
    is_there = origin.keeper(store, run) is not None
    outcome = (
        "Only the original runs it" if is_there else "This store takes it over, but it may have run since"
    )
    damage.warn(f"{source.words}, while run {run.name} owed an `after`. {outcome}.")
    return is_there
