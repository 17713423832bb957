"""Collects what earlier passes of a suite left on the hosts, without starting any of their work."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import OrchError, Unreachable
from ..inventory import Inventory
from ..records import Status
from ..rentals.ledger import BoxLost
from ..run import paying
from ..run.cluster import withdraw_probes
from ..run.progress import Board
from ..run.start import plan_to_resume, readable_plan, resume
from ..run.state import Errand
from ..run.stopping import discard_staged
from ..store import Store, debts
from ..store.ongoing import PLANNED, Ongoing
from ..text import listing

_LONGEST_WAIT_SECONDS = 60  # for hosts that are still at work; less if their `connect_timeout` is


class Collected(NamedTuple):
    news: str  # for the log
    alert: str | None  # the same at each pass for as long as it holds, so that it is told once
    whole: bool


def unattended(store: Store, suite: str) -> list[Ongoing]:
    """The runs of the suite's passes that have not ended, and that no orch follows."""
    runs = [run for run in store.runs() if run.suite == suite and not (run.finished or run.source)]
    # Only a pass skips busy machines. A run of the suite that someone detached is theirs to attach.
    passes = [
        Ongoing(store, run) for run in runs if (plan := readable_plan(store, run)) and plan.request.skip_busy
    ]
    return [each for each in passes if not each.is_controlled()]


def collect(inventory: Inventory, store: Store, suite: str, ssh_config: Path | None) -> Iterator[Collected]:
    down: set[str] = set()  # a host is waited for once, however many runs it has
    for ongoing in unattended(store, suite):
        if not ongoing.take_control():
            continue
        run, stages = ongoing.run.name, ongoing.unfinished()
        killed = any(cell.status is Status.PENDING for cell in store.cells(ongoing.run))
        held = [debt.host for debt in debts.owed(store, ongoing.run)]
        try:
            errors = _collect(ongoing, inventory, ssh_config, down)
        except OrchError as error:  # it must not cost this pass its own measurements
            errors = dict.fromkeys(stages, error)
        finally:
            ongoing.give_up_control()
        left = list(ongoing.unfinished())
        measured = {cell.host for cell in store.cells(ongoing.run) if cell.trials}
        lost = [name for name, error in errors.items() if isinstance(error, BoxLost)]
        got = [name for name in stages if name in measured and name not in left and name not in lost]
        news = [f"The pass of run {run} {'was cut off' if killed else 'had lost hosts'}."]
        news += [f"Collected now: {listing(got, 20)}."] if got else []
        news += [f"{name}: {errors[name]}." for name in lost[:20]]
        if unstarted := [name for name, stage in stages.items() if stage == PLANNED]:
            news.append(f"Never started: {listing(unstarted, 20)}.")
        if resumed := [host for host in held if host not in left]:
            news.append(f"It may have left {listing(resumed, 20)} drained, so this pass runs `after` first.")
        alert = " ".join(news) if killed else None
        if left:
            alert = (
                f"Run {run} is not collected from {listing(left, 20)}. Each pass tries again; "
                f"`orch cancel {run} --forget` gives up."
            )
            news += [alert, *(f"\n{name}: {errors.get(name, 'still at work')}" for name in left[:20])]
        yield Collected(" ".join(news), alert, not left)


def resume_drained(inventory: Inventory, store: Store, suite: str) -> None:
    """Runs each `after` that an earlier run of the suite still owes, unless someone detached that run."""
    owing = {debt.run for debt in debts.owed(store) if debt.suite == suite}
    passes = {ongoing.run.id for ongoing in unattended(store, suite)} if owing else set()
    for ongoing in (Ongoing(store, run) for run in store.runs() if run.id in owing):
        if ongoing.take_control():
            try:
                is_theirs = ongoing.unfinished() and ongoing.run.id not in passes
                late = [debt for debt in debts.owed(store, ongoing.run) if debt.was_tried or not is_theirs]
                for failed in paying.pay_late(store, late, lambda: inventory, Board([]).note):
                    Board([]).note(f"error: {failed.problem}")
            finally:
                ongoing.give_up_control()


def _collect(
    ongoing: Ongoing, inventory: Inventory, ssh_config: Path | None, down: set[str]
) -> dict[str, OrchError]:
    """Gives the error of each host that stays open, or was lost, because of one."""
    plan, lacking = plan_to_resume(ongoing, lambda: inventory)
    unstarted = [name for name, stage in ongoing.unfinished().items() if stage == PLANNED]
    reachable = [name for name in unstarted if name not in lacking]
    queued = [plan.members_of(name)[0] for name in reachable]
    still_queued = withdraw_probes(ongoing.run, queued, ssh_config)
    for name in unstarted:
        if name not in still_queued:
            ongoing.close_host(name, Status.CANCELLED, "its controller ended before it started")
    discard_staged(ongoing, plan, reachable, ssh_config, Board([]).note)
    errors: dict[str, OrchError] = {**dict.fromkeys(down, Unreachable("it does not answer")), **lacking}
    errors |= still_queued
    hosts = [name for name in ongoing.unfinished() if name not in errors]
    wait = max((plan.members_of(name)[0].connect_timeout for name in hosts), default=0)
    errand = Errand(hosts, collect_until=time.monotonic() + min(wait, _LONGEST_WAIT_SECONDS))
    ending = resume(ongoing, plan, ssh_config, errand)
    if ending.interrupted:
        raise KeyboardInterrupt
    down.update(name for name, error in ending.left_open.items() if isinstance(error, Unreachable))
    return errors | ending.left_open | dict.fromkeys(ending.lost, BoxLost("its rented box is out of reach"))
