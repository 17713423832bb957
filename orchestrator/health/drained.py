"""Hosts that a suite has left drained."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..inventory.patterns import fold
from ..store import Store, debts
from ..store.debts import Debt
from ..text import listing
from .finding import Cause, Finding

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
            topic=topic(debt),
            gist=GIST,
            causes=(Cause(f"{debt.run} {_shared_cause(debt)}", ""),),
        )
        for debt in debts.owed(store)
        if debt.failure or debt.key in cut_off
    ]


def topic(debt: Debt) -> str:
    return f"after of {debt.suite}"


def warnings(unpaid: Iterable[Debt]) -> list[str]:
    """One for all the hosts of a run that have the same problem."""
    alike = defaultdict(list)
    for debt in unpaid:
        alike[debt.run, _shared_cause(debt)].append(debt)
    return [_warning(same) for same in alike.values()]


def _shared_cause(debt: Debt) -> str:
    """A command that fails alike on many hosts usually names each."""
    return re.sub(rf"(?<!\w){re.escape(debt.host)}(?!\w)", "{host}", debt.cause)


def _warning(alike: list[Debt]) -> str:
    hosts, run = sorted(debt.host for debt in alike), f"{alike[0].run:04d}"
    cause = _shared_cause(alike[0]) if len({debt.cause for debt in alike}) > 1 else alike[0].cause
    return (
        f"{fold(hosts) if hosts[_MOST_SPELLED_OUT:] else listing(hosts)} may still be drained: "
        f"{cause.rstrip('.')}. `orch attach {run}` tries again, as does the suite's next pass. "
        f"If you resume {'them' if hosts[1:] else 'it'} by hand, run `orch cancel {run} --forget`."
    )
