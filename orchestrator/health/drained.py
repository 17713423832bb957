"""Hosts that a suite has left drained."""

from collections import defaultdict
from collections.abc import Iterable

from ..inventory.patterns import fold
from ..store import Store, debts
from ..store.debts import Debt
from ..text import listing
from .finding import Finding

GIST = "It may still be drained, as a suite's `after` has not succeeded."  # which quotes no hook
_MOST_SPELLED_OUT = 3


def findings(store: Store) -> list[Finding]:
    """One per host and suite whose `after` has failed, or whose controller died before it had run."""
    cut_off = {debt.key for debt in debts.overdue(store) if debt.was_tried or debt.attended}
    return [
        Finding(
            debt.host,
            None,
            None,
            None,
            "failed",
            _warning([debt]),
            debt.since,
            topic=f"after of {debt.suite}",
            gist=GIST,
        )
        for debt in debts.owed(store)
        if debt.failure or debt.key in cut_off
    ]


def warnings(unpaid: Iterable[Debt]) -> list[str]:
    """One for all the hosts of a run that have the same problem."""
    alike = defaultdict(list)
    for debt in unpaid:
        alike[debt.run, debt.cause].append(debt)
    return [_warning(same) for same in alike.values()]


def _warning(alike: list[Debt]) -> str:
    hosts, run = [debt.host for debt in alike], f"{alike[0].run:04d}"
    return (
        f"{fold(hosts) if hosts[_MOST_SPELLED_OUT:] else listing(hosts)} may still be drained: "
        f"{alike[0].cause.rstrip('.')}. `orch attach {run}` tries again, as does the suite's next pass. "
        f"If you resume {'them' if hosts[1:] else 'it'} by hand, run `orch cancel {run} --forget`."
    )
