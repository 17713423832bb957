"""One host's life cycle: prepare, start, follow. Any step can be done again after a dropped link."""

import contextlib
import random
import time
from collections.abc import Callable

from ..agent.protocol.job import Job
from ..agent.protocol.probe import Probe
from ..errors import Unreachable
from ..inventory import Host
from ..records import RentedBox, Status
from ..remote import probing
from ..remote.client import Agent, connect
from ..remote.pool import as_orch_error
from ..store.database import StoreError
from ..text import duration
from . import cells, cluster, prepare
from .collector import Collector
from .group import Followers
from .state import RunState

_FIRST_CONTACT_TRIES = 4
_PREPARE_TRIES = 30
_RECONNECT_TIMEOUTS = 15  # how many times `connect_timeout` a lost host is dialled for
_FOLLOW_SECONDS = 2  # one wait for news, and so the delay of a Ctrl-C
_TURN_SECONDS = 4  # following for this long, a host gives its link to one that has none
_STOPPING_SECONDS = 150


class HostRun:
    def __init__(
        self,
        state: RunState,
        name: str,
        host: Host,
        ssh_options: dict[str, str] | None = None,
        rental: RentedBox | None = None,
        must_stop: Callable[[], str | None] = lambda: None,
    ) -> None:
        self._state, self._ongoing = state, state.ongoing
        self._name, self._host = name, host
        self._ssh_options, self._rental, self._must_stop = ssh_options, rental, must_stop
        self._folder = cells.folder_name(self._ongoing.run, name)
        self._followers = Followers(state, name, self._say)
        self._job = self._ongoing.job(name)[0]
        self._seen = self._job is not None
        self._failing_since: float | None = None
        self._failures = 0
        self._dialled = 0.0
        self._stopping_since: float | None = None

    def attend(self) -> None:
        """Returns when the host is done, lost, or (when detaching) started."""
        rest = _TURN_SECONDS
        while True:
            try:
                with self._state.slots.taken():
                    if self._serve_connection():
                        return
                # Logins disturb a benchmark, so a long one gets ever fewer.
                self._sleep(rest)
                rest = min(2 * rest, 600)
            except Unreachable as error:
                if not self._wait_to_try_again(error):
                    self._give_up(error)
                    return
            except StoreError:
                raise
            except Exception as error:
                status = Status.BUSY if isinstance(error, cluster.NotStarted) else Status.FAILED
                self._ongoing.close_host(self._name, status, str(as_orch_error(error)))
                return

    def _serve_connection(self) -> bool:
        """Connects, starts the job if needed, and collects. False if it had to yield the link first."""
        if not self._job and (reason := self._reason_to_stop()):
            self._ongoing.close_host(self._name, Status.CANCELLED, reason)
            return True
        if not self._failures:
            self._say("connecting")
        self._dialled = time.monotonic()
        with connect(self._state.connector, self._host, self._ssh_options) as agent:
            self._seen = True
            try:
                if not self._job:
                    self._failing_since = None
                    self._job = self._prepare(agent)
                if self._job and self._ongoing.has_open_cells(self._name):
                    self._tell_to_stop(agent)
                    agent.start(self._folder, self._job)
                    self._followers.start(agent, self._folder, self._job)
                    if self._state.detach and not self._reason_to_stop():
                        return True
                    if not self._follow(agent):
                        return False
            except (Unreachable, StoreError):
                raise
            except Exception:  # the host is about to be closed, so nothing may go on there unseen
                with contextlib.suppress(Exception):
                    agent.cancel(self._folder, "orch gave up")
                raise
            # The host is done only after this, so that a killed controller leaves no folder for good.
            agent.discard(self._folder)
            self._followers.discard()
            self._ongoing.close_host(self._name, Status.FAILED, "it was not run")
        return True

    def _prepare(self, agent: Agent) -> Job | None:
        """Probes and provisions the host, and stores its job. None if there is nothing to run."""
        host, plan, run = self._host, self._state.plan, self._ongoing.run
        probe = self._probe(agent)
        machine = cells.machine_of(self._name, host, probe, self._rental)
        if len(members := plan.members_of(self._name)) > 1:
            machine = cells.as_group(machine, members)
        planned = cells.expand(plan, run, machine)
        # From here on, a failure is on record with its hardware and device.
        if not self._ongoing.replace_cells(machine, [item.cell for item in planned]):
            return None
        prepare.provision(self._state, agent, host, probe, planned, self._say, self._reason_to_stop)
        followers = self._followers.prepare(planned)
        prepare.send_files(agent, self._folder, planned, self._ongoing.store.folder)
        with self._ongoing.store.transaction():
            if not self._ongoing.replace_cells(machine, [item.cell for item in planned]):
                return None
            job = cells.job_for(plan, run, [(host, probe, planned), *followers])
            self._ongoing.launch(self._name, job)
            if not job.turns:
                self._ongoing.close_host(self._name, Status.SKIPPED, "nothing to run")
        return job if job.turns else None

    def _probe(self, agent: Agent) -> Probe:
        self._say("probing")
        state, host = self._state, self._host
        if not host.slurm:
            if self._name == host.name:
                state.names_by_identity.setdefault(agent.link.identity, set()).add(self._name)
            return probing.probe(agent)
        state.queued_probes.add(self._name)
        try:
            run, wait = self._ongoing.run, cells.longest_wait(state.plan, host)
            known = cluster.known_probe(agent, host)
            return known or cluster.await_probe(agent, host, run, wait, self._say, self._reason_to_stop)
        finally:
            state.queued_probes.discard(self._name)

    def _follow(self, agent: Agent) -> bool:
        """Collects until the job is over. False if another host needs the link first."""
        collector = Collector(self._ongoing, self._name, self._host.env, self._state.board)
        self._ongoing.mark_open_cells(self._name, Status.PENDING, None)
        turn_ends = time.monotonic() + _TURN_SECONDS
        while True:
            if collector.take(agent.follow(self._folder, collector.offset, _FOLLOW_SECONDS)):
                return True
            self._failing_since, self._failures = None, 0
            if self._stopping_since is None:
                self._tell_to_stop(agent)
                if self._state.slots.wanted and time.monotonic() > turn_ends and not self._stopping_since:
                    return False
            elif time.monotonic() > self._stopping_since + _STOPPING_SECONDS:
                raise Unreachable("it was told to stop, but has not")

    def _tell_to_stop(self, agent: Agent) -> None:
        if reason := self._reason_to_stop():
            self._say("stopping")
            agent.cancel(self._folder, reason)
            self._stopping_since = self._stopping_since or time.monotonic()

    def _reason_to_stop(self) -> str | None:
        return "cancelled by hand" if self._state.stop.is_set() else self._must_stop()

    def _wait_to_try_again(self, error: Unreachable) -> bool:
        now = time.monotonic()
        self._failures += 1
        self._failing_since = self._failing_since or now
        timeout = self._host.connect_timeout
        if not self._seen:
            # A quick refusal is worth another try; a host that let the timeout pass has had its time.
            hopeless = self._failures >= _FIRST_CONTACT_TRIES or now - self._dialled >= timeout
        elif self._reason_to_stop() or not self._ongoing.has_open_cells(self._name):
            hopeless = now - self._failing_since > min(timeout, 10)
        else:
            hopeless = now - self._failing_since > timeout * _RECONNECT_TIMEOUTS
        if hopeless or not error.transient or (not self._job and self._failures >= _PREPARE_TRIES):
            return False
        if self._seen:
            self._say(f"reconnecting: {error}")
        pause = min(0.125 * 2 ** min(self._failures, 8), timeout) * random.uniform(0.7, 1.3)
        if self._reason_to_stop():
            time.sleep(min(pause, 1))
        self._sleep(pause)
        return True

    def _give_up(self, error: Unreachable) -> None:
        if not self._job or not self._ongoing.has_open_cells(self._name):
            self._ongoing.close_host(self._name, Status.UNREACHABLE, str(error))
            return
        lost = f"lost for {duration(time.monotonic() - (self._failing_since or 0))} during the run: {error}"
        if self._state.plan.members_of(self._name)[0].rented_per_run:  # the box is about to be destroyed
            self._ongoing.close_host(self._name, Status.UNREACHABLE, lost)
            return
        run = self._ongoing.run.name
        way_on = f"`orch cancel {run}` stops" if self._reason_to_stop() else f"`orch attach {run}` collects"
        reason = f"{lost.rstrip('.')}. Its work may be going on; {way_on} it once the host is back"
        self._ongoing.mark_open_cells(self._name, Status.UNREACHABLE, reason)

    def _sleep(self, seconds: float) -> None:
        """Sleeps, but no longer than until the work has to stop."""
        end = time.monotonic() + seconds
        while not self._reason_to_stop() and time.monotonic() < end:
            self._state.stop.wait(min(1, end - time.monotonic()))

    def _say(self, text: str) -> None:
        self._state.board.say(self._name, text)
