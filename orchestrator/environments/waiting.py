"""Waiting for a machine that is being benchmarked."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from ..agent.lock import Holder
from ..errors import Exit, OrchError, Unreachable
from .environment import Progress

DEFAULT_WAIT = 1800.0
POLL_SECONDS = 0.5
CONTROLLER = "the controller"


class Busy(OrchError):
    """Another run kept a machine for longer than we may wait. Another runtime would fare no better."""

    exit_code = Exit.INCOMPLETE

    def __init__(self, message: str, machine: str) -> None:
        super().__init__(message)
        self.machine = machine


@dataclass(frozen=True)
class Waiter:
    """The host that an environment is for: where its progress goes, and how long it waits."""

    say: Progress
    wait: float | None = DEFAULT_WAIT  # None is no limit
    must_stop: Callable[[], str | None] = lambda: None
    rented: bool = False  # billed while it waits

    def check(self) -> None:
        """Gives up the link if the host has to stop. Its caller learns why on dialling again."""
        if reason := self.must_stop():
            raise Unreachable(reason, transient=True)

    def until_free(self, run: str, attempt: Callable[[], tuple[str, Holder] | None]) -> None:
        """Repeats `attempt` for as long as it gives a machine's name and who holds that machine."""
        since, announced = time.monotonic(), None
        while obstacle := attempt():
            machine, holder = obstacle
            ours = holder.run == run
            who = "this run's benchmark" if ours and not holder.building else holder.describe(run)
            limit = self._limit_for_own_run() if ours else self.wait
            if (machine, who) != announced:
                # Nothing of this host runs while it waits, so our benchmark is that of another name for it.
                is_twin = ours and not holder.building and machine != CONTROLLER
                self.say(f"waiting for {holder.describe(run) if is_twin else f'{who} on {machine}'}")
            elif limit is not None and time.monotonic() > since + limit:
                raise Busy(
                    f"{machine} is in use by {who}, which building the environment would disturb. "
                    f"{'Run this host by itself' if ours else 'Try later'}, "
                    "or allow `orch run` more with --wait",
                    machine,
                )
            if ours and limit is None:
                since = time.monotonic()
            announced = machine, who
            time.sleep(POLL_SECONDS)
            self.check()

    def _limit_for_own_run(self) -> float | None:
        """Taking turns with our own run is not a busy machine, unless we pay for the wait."""
        return max(self.wait or 0, DEFAULT_WAIT) if self.rented else None
