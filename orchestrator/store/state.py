"""The word that `orch runs` has for where a run stands."""

from .ongoing import Ongoing


def state_of(ongoing: Ongoing) -> str:
    if ongoing.run.source:
        return "imported"
    if ongoing.unfinished():
        return "running" if ongoing.is_controlled() else "detached"
    return "cancelled" if ongoing.cancelled else "finished"
