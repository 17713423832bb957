"""A schedule that produces nothing."""

import time
from collections.abc import Iterator
from itertools import takewhile

from ..inventory.cron_expression import Expression
from ..records import Run
from ..store.trends import History
from ..text import moment
from .finding import Finding

MISSED_PASSES = 2  # the newest may still be starting
MISSED_BY_ONE_HOST = 7  # a machine may well be in use for a few nights
_LONGEST_RUN_SECONDS = 24 * 3600


def find(
    suite: str,
    hosts: list[str],
    runs: list[Run],
    installed: float | None,
    schedule: Expression,
    history: History,
) -> Iterator[Finding]:
    due = _missed(runs, installed, schedule, time.time())
    if len(due) == MISSED_PASSES:
        last = f"last ran on {moment(runs[-1].started)}" if runs else "has never run"
        message = (
            f"The suite {suite} {last}, though it was due on {moment(due[0])} and since. "
            "See `orch schedule list`."
        )
        yield from (Finding(host, None, None, None, "stale", message, due[0], topic=suite) for host in hosts)
        return
    for host in hosts:
        visits = history.visits.get(host)
        seen = visits[-1].run if visits else 0
        missed = [run for run in runs if run.finished and run.id > seen and run.id in history.runs_of[host]]
        if len(missed) >= MISSED_BY_ONE_HOST:
            message = (
                f"No result in the last {len(missed)} runs of the suite {suite}: it was in use, or cut off "
                f"by a cap. See `orch logs {missed[-1].name} --hosts {host}`, or choose another time."
            )
            yield Finding(host, None, None, None, "stale", message, missed[0].started, topic=suite)


def _missed(runs: list[Run], installed: float | None, schedule: Expression, now: float) -> list[float]:
    """The first few times at which the suite was due since it last ran or was installed."""
    ends = [run.finished or min(max(now, run.started), run.started + _LONGEST_RUN_SECONDS) for run in runs]
    newest = max((moment for moment in [*ends, installed] if moment and moment <= now), default=None)
    if newest is None:
        return []
    # The runs since then were misdated by a clock that jumped. Each is taken to have been on time.
    in_future = list(takewhile(lambda end: end > now, reversed(ends)))
    misdated = ends[::-1].index(newest) if newest in ends else len(in_future)
    return [due for due in schedule.times_after(newest, misdated + MISSED_PASSES)[misdated:] if due <= now]
