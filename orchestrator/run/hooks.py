"""A suite's `before` and `after`, run on the controller around each host's turn in a run."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ..health import drained
from ..inventory.patterns import fold
from ..plan import Plan
from ..records import Status
from ..store import debts
from ..store.database import StoreError
from ..store.debts import Debt
from ..store.ongoing import LAUNCHED, Ongoing
from . import hook_process, paying
from .progress import Board
from .stopping import BY_HAND

_POLL_SECONDS = 0.1


class HostHooks:
    """A host may serve several targets, alone and in groups. It is resumed once the last has ended."""

    def __init__(self, ongoing: Ongoing, plan: Plan, board: Board, stop: threading.Event) -> None:
        self._ongoing, self._store, self._plan, self._board = ongoing, ongoing.store, plan, board
        self._stop, self._closed = stop, False
        self._guards = {name: threading.Lock() for name in plan.hosts}
        # In memory too, so that a store which takes no more writes keeps no host drained.
        owed = debts.owed(self._store, ongoing.run) if plan.hooks else []
        self._owed = {debt.host: debt for debt in owed if not debt.was_tried}
        self._failed: dict[str, Debt] = {}
        self._drained: set[str] = set()  # their `before` has succeeded
        self._stuck = self._left_drained()  # those, also of earlier runs, whose `after` has not followed
        self._users: dict[str, set[str]] = defaultdict(set)  # by host, the targets that need it drained
        for target, stage in ongoing.unfinished().items() if plan.hooks else ():
            for host in self._hosts_of(target) if stage == LAUNCHED else ():
                self._users[host].add(target)
                if host in self._owed:
                    self._drained.add(host)
        self._mark(self._owed, attended=True)

    def turns(self, targets: list[str]) -> "Turns":
        """For the targets that are about to start. The suite's hosts that are still drained have places."""
        if not (places := self._plan.request.hosts_at_once):
            return Turns(len(targets))
        unseen, holders = set(self._stuck), []
        for target in targets:
            if own := unseen.intersection(self._hosts_of(target)):
                unseen -= own
                holders.append(target)
        return Turns(places - len(unseen), holders)

    def enter(self, target: str) -> bool:
        """Runs `before` for each host of a target that is yet to start. False if that ended the target."""
        if not self._plan.hooks or self._ongoing.is_done(target) or self._ongoing.job(target)[0]:
            return True
        for host in self._hosts_of(target):
            with self._guards[host]:
                self._users[host].add(target)
                failure = None if host in self._drained else self._drain(host, target)
            if self._must_stop():
                self._ongoing.close_host(target, Status.CANCELLED, BY_HAND)
                return False
            if failure:
                reason = f"the suite's `before` for {host} {failure}"
                self._ongoing.close_host(target, Status.FAILED, reason)
                return False
        return True

    def leave(self, target: str) -> bool:
        """Runs `after` for each host of a target. False if one that `before` had drained stays so."""
        is_whole = True
        for host in self._hosts_of(target):
            with self._guards[host]:
                self._users[host].discard(target)
                if not self._users[host]:
                    self._resume(host, partial(self._board.say, target, step="after"))
                    is_whole &= host not in self._stuck
        return is_whole

    def settle(self, kept: Iterable[str], interrupted: bool, hurried: Callable[[], bool]) -> list[str]:
        """Resumes all that is still drained, but for the `kept` targets. Tells of each host that is not."""
        self._closed = True
        if not self._plan.hooks:
            return []
        hosts = self._guards.keys() - {host for target in kept for host in self._hosts_of(target)}
        self._mark(self._owed.keys() - hosts, attended=False)

        def resume(host: str) -> None:
            with self._guards[host]:  # a hook that is running ends first
                self._resume(host, lambda text: self._board.note(f"{host}: {text}"))

        if self._stop.is_set() and (
            owing := [host for host in self._guards if host in hosts and host in self._owed]
        ):
            risk = f" A third Ctrl-C may leave {'them' if owing[1:] else 'it'} drained."
            self._board.note(f"Waiting for `after` on {fold(owing)}.{risk * interrupted}")
        threads = [threading.Thread(target=resume, args=(host,), daemon=True) for host in hosts]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not hurried():
                thread.join(_POLL_SECONDS)
        left = {**self._failed, **self._owed}
        return drained.warnings(left[host] for host in self._guards if host in left and host in hosts)

    def _left_drained(self) -> set[str]:
        run, hooks = self._ongoing.run, self._plan.hooks
        return {
            debt.host
            for debt in (debts.owed(self._store) if hooks and hooks.after else [])
            if debt.suite == run.suite and debt.drained
            if (debt.was_tried if debt.run == run.id else not debt.is_followed(self._store))
        }

    def _mark(self, hosts: Iterable[str], attended: bool) -> None:
        """So that `orch check` can tell a detached run from one whose controller was killed."""
        with contextlib.suppress(StoreError):
            for host in hosts:
                self._owed[host].attended = attended
                debts.save(self._store, self._owed[host])

    def _hosts_of(self, target: str) -> list[str]:
        return [host.name for host in self._plan.members_of(target)]

    def _must_stop(self) -> bool:
        return self._closed or self._stop.is_set() or self._ongoing.cancelled

    def _drain(self, host: str, target: str) -> str | None:
        """Says why `before` failed, if it did."""
        hooks, run = self._plan.hooks, self._ongoing.run
        assert hooks
        if self._must_stop():
            return None
        if hooks.after:
            debt = paying.debt_of(run, host, hooks)
            while not paying.incur(self._store, debt):
                self._board.say(target, f"waiting for another run's `after` for {host}")
                if self._must_stop():
                    return None
                time.sleep(10 * _POLL_SECONDS)
            self._owed[host] = debt
            self._failed.pop(host, None)
        if hooks.before:
            self._board.say(target, f"before: {hooks.before.replace('{host}', host)}", "before")
            limit = hooks.timeout + (self._plan.request.wait or 0)  # a drain may wait for others' jobs
            if failure := hook_process.run(hooks.before, host, hooks.folder, limit, self._must_stop):
                return failure
        self._drained.add(host)
        if host in self._owed:
            self._owed[host].drained = True
            self._mark([host], attended=True)
        return None

    def _resume(self, host: str, say: Callable[[str], None]) -> None:
        if debt := self._owed.get(host):
            if failed := paying.pay(self._store, debt, say):
                self._failed[host] = failed
                self._board.note(f"error: {failed.problem}")
                if debt.drained or host in self._drained:
                    self._stuck.add(host)
            else:
                self._stuck.discard(host)
            del self._owed[host]
        self._drained.discard(host)


class Turns:
    """`hosts_at_once`. A host that stays drained keeps its place, or a bad `after` would drain them all."""

    def __init__(self, places: int, drained: Sequence[str] = ()) -> None:
        self._holders = set(drained[: max(places, 0)])
        self._places, self._changed = places - (len(drained) - len(self._holders)), threading.Condition()

    def take(self, target: str) -> bool:
        """Waits for a place. False once drained hosts have them all."""
        with self._changed:
            if target not in self._holders:
                self._changed.wait_for(self._is_decided)
                if len(self._holders) < self._places:
                    self._holders.add(target)
            return target in self._holders

    def give_back(self, target: str, is_drained: bool) -> None:
        with self._changed:
            self._holders.discard(target)
            self._places -= is_drained
            if self._is_decided():
                self._changed.notify()

    def _is_decided(self) -> bool:
        """Whether a place is free, or none will be."""
        return len(self._holders) < self._places or not self._holders
