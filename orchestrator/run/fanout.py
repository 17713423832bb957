"""Drives every unfinished host of a run at once, until they are done or the run is cancelled."""

import contextlib
import os
import queue
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..agent.protocol.notice import Notice
from ..environments import Provisioner
from ..errors import OrchError, Unreachable
from ..inventory import Host
from ..plan import Plan
from ..records import Status
from ..remote.pool import as_orch_error
from ..remote.transport import Connector
from ..store.database import StoreError
from ..store.ongoing import LAUNCHED, Ongoing
from .closing import give_up
from .hooks import HostHooks
from .host import HostRun
from .progress import DONE, Board
from .state import Errand, RunState
from .stopping import STORE_TIMEOUT_SECONDS, stop_hosts, unstopped_text

if TYPE_CHECKING:
    from ..rentals.quoting import Quote
    from ..rentals.renting import Renter

NO_PLACE = "it was not started, since `after` has failed for as many hosts as `hosts_at_once` allows"


@dataclass
class Ending:
    interrupted: bool = False
    leaks: list[str] = field(default_factory=list)  # rented boxes that may still be alive
    left_open: dict[str, OrchError] = field(default_factory=dict)  # the errors that kept hosts from ending
    lost: list[str] = field(default_factory=list)  # hosts whose rented box went before it was collected
    drained: list[str] = field(default_factory=list)  # of each host whose `after` did not succeed

    @property
    def failed(self) -> bool:
        """Whether something went wrong that no cell shows as a failure."""
        answered = any(not isinstance(error, Unreachable) for error in self.left_open.values())
        return bool(self.alarms) or (answered and not self.interrupted)

    @property
    def alarms(self) -> list[str]:
        """What costs money or capacity until somebody acts."""
        return [*self.drained, *self.leaks]


def drive(
    ongoing: Ongoing, plan: Plan, ssh_config: Path | None, quote: "Quote | None", errand: Errand
) -> Ending:
    """Runs the hosts that are not done. The caller must have taken control of the run."""
    names = [name for name in ongoing.unfinished() if errand.hosts is None or name in errand.hosts]
    with (
        Connector(ssh_config) as connector,
        Provisioner(ongoing.store.folder / "cache", ongoing.run.uid) as provisioner,
        Board(names) as board,
    ):
        return _Fanout(RunState(plan, ongoing, connector, provisioner, board, errand), quote).run(
            names, ssh_config
        )


class _Fanout:
    def __init__(self, state: RunState, quote: "Quote | None") -> None:
        self._state, self._ongoing = state, state.ongoing
        self._hooks = HostHooks(state.ongoing, state.plan, state.board, state.stop)
        self._ended: queue.SimpleQueue[tuple[str, StoreError | None]] = queue.SimpleQueue()
        self._signals = 0
        self._paying: set[str] = set()  # hosts whose box has to be destroyed before we may leave
        self._detached: set[str] = set()  # hosts that are left at work on purpose
        self._renter: Renter | None = None
        if quote:
            from ..rentals import renting

            store, run = self._ongoing.store, self._ongoing.run
            self._renter = renting.Renter(
                store, run, quote, state.connector, state.stop, state.board.note, self._hurried
            )
            self._paying = {*quote.offers}

    def run(self, names: list[str], ssh_config: Path | None) -> Ending:
        self._turns = self._hooks.turns(names)
        if self._ongoing.cancelled:
            self._state.stop.set()
        # A closed terminal leaves ordinary hosts measuring, as --detach does.
        needs_us = self._paying or (self._state.plan.hooks and self._state.plan.hooks.after)
        caught = [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if needs_us else [])]
        with _handling(caught, self._on_signal):
            for name in names:
                threading.Thread(target=self._attend, args=(name,), daemon=True).start()
            fault = self._wait_for(set(names))
            try:
                leaks = self._sweep_rentals()
            finally:
                drained = self._hooks.settle(
                    () if self._signals else self._detached, bool(self._signals), self._hurried
                )
        ending = Ending(bool(self._signals), leaks, lost=sorted(self._state.lost), drained=drained)
        ending.left_open = dict(self._state.left_open)
        if fault:
            problems = [str(fault), *ending.alarms]
            if self._signals == 1:  # the hosts' threads end on the fault, but stopping needs no write
                self._state.stop.set()
                kept = [name for name in names if name not in self._paying]  # `leaks` tells of the others
                stops = stop_hosts(self._ongoing, self._state.plan, kept, ssh_config, self._state.board)
                if unstopped := unstopped_text(self._ongoing.run, stops):
                    problems.append(unstopped)
                elif not ending.leaks:
                    problems.append("The work has stopped.")
            raise OrchError("\n".join(problems))
        self._warn_of_same_machine()
        self._ongoing.finish(self._renter.bill_usd if self._renter else None)
        return ending

    def _wait_for(self, names: set[str]) -> StoreError | None:
        state, fault, announced = self._state, None, False
        while names:
            with contextlib.suppress(queue.Empty):
                name, error = self._ended.get(timeout=0.25)
                names.discard(name)
                fault = fault or error
            try:
                if not announced and not fault and (self._signals or self._ongoing.cancelled):
                    announced = True
                    state.board.note("Stopping the work on every host; what was finished is kept.")
                    self._ongoing.request_cancel()
                    self._ongoing.cancel()
                    # A host that was still being prepared has nothing to stop, and can no longer start.
                    launched = {n for n, stage in self._ongoing.unfinished().items() if stage == LAUNCHED}
                    names &= launched | self._paying | state.queued_probes | state.staged
                    state.stop.set()
            except StoreError as error:
                fault = error
            if announced or self._signals:
                self._ongoing.request_cancel()
            if fault or self._signals > 1:
                names &= self._paying
                if names:
                    state.stop.set()
        return fault

    def _sweep_rentals(self) -> list[str]:
        if not any(host.rented_per_run for host in self._state.plan.hosts.values()):
            return []
        from ..rentals.sweep import sweep

        store, run = self._ongoing.store, self._ongoing.run
        return sweep(store, run, self._renter, self._state.board.note, self._hurried)

    def _hurried(self) -> bool:
        """The second Ctrl-C still waits for rented boxes and for `after`; the third does not."""
        return self._signals > 2

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:  # writing to the closed terminal would fail
            for stream in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        self._signals += 1
        self._ongoing.store.busy_timeout = STORE_TIMEOUT_SECONDS

    def _attend(self, name: str) -> None:
        fault = None
        try:
            self._take_turn(name)
            self._state.board.say(name, self._summary(name), DONE)
        except StoreError as error:
            fault = error
        finally:
            self._ended.put((name, fault))

    def _take_turn(self, name: str) -> None:
        """Attends to a host between its `before` and its `after`."""
        state, has_place = self._state, self._turns.take(name)
        try:
            if reason := state.plan.unavailable.get(name):
                self._ongoing.close_host(name, Status.UNREACHABLE, reason)
            elif not has_place and not self._ongoing.job(name)[0]:
                self._ongoing.close_host(name, Status.CANCELLED, NO_PLACE)
            elif self._hooks.enter(name):
                self._attend_host(name, state.plan.members_of(name)[0])
                if state.errand.detach and not (state.stop.is_set() or self._ongoing.is_done(name)):
                    self._detached.add(name)
        finally:
            self._turns.give_back(name, is_drained=name not in self._detached and not self._hooks.leave(name))

    def _attend_host(self, name: str, host: Host) -> None:
        if not host.rent:
            HostRun(self._state, name, host).attend()
            return
        from ..rentals.budget import CapReached
        from ..rentals.rejoining import rejoin

        state = self._state
        if host.rented_per_run and self._ongoing.job(name)[0]:
            state.rejoined.add(name)
            self._paying.add(name)
            box = rejoin(self._ongoing, host, state.connector, state.board.note, self._hurried)
        elif self._renter:
            box = self._renter.lease(host, lambda text: state.board.say(name, text))
        else:
            self._ongoing.close_host(name, Status.CANCELLED, "its controller ended before it started")
            return
        try:
            with box as lease:
                HostRun(
                    self._state, name, lease.host, lease.ssh_options, lease.rental, lease.must_stop
                ).attend()
        except StoreError:
            raise
        except CapReached as error:
            self._ongoing.close_host(name, Status.CANCELLED, str(error))
        except Exception as error:
            give_up(self._state, name, as_orch_error(error))

    def _summary(self, name: str) -> str:
        cells = self._ongoing.store.cells(self._ongoing.run, [name])
        statuses = Counter("started" if cell.status is Status.PENDING else cell.status for cell in cells)
        if len(statuses) == 1 and cells[0].status is not Status.OK:
            return ": ".join(filter(None, [*statuses, cells[0].reason]))
        return "done: " + ", ".join(f"{amount} {status}" for status, amount in statuses.items())

    def _warn_of_same_machine(self) -> None:
        for names in self._state.names_by_identity.values():
            if len(names) > 1:
                listed = ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "")
                message = f"{listed} are one machine, so they take turns."
                self._state.board.note(f"warning: {message}")
                with self._ongoing.store.transaction():
                    for name in names:
                        self._ongoing.add_warning(name, Notice("same-machine", message))


@contextlib.contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[..., None]) -> Iterator[None]:
    # Under nohup, a hang-up stays ignored.
    wanted = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in wanted}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
