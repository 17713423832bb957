"""When each schedule was installed or removed, which tells a stale one from one that is not meant to run."""

import time
from typing import NamedTuple

from . import Store

_TOPIC = "schedules"


class Installation(NamedTuple):
    time: float
    expression: str | None  # None once removed


def read(store: Store, suite: str) -> Installation | None:
    note = store.note(_TOPIC, suite)
    return Installation(*note) if note else None


def suites(store: Store) -> list[str]:
    return [suite for suite, note in store.notes(_TOPIC).items() if Installation(*note).expression]


def write(store: Store, suite: str, expression: str | None) -> None:
    store.set_note(_TOPIC, suite, Installation(time.time(), expression))
