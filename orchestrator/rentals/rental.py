"""The life of one box that we rent: record, create, wait, check, destroy."""

import fcntl
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..errors import HostError, OrchError, Unreachable
from ..inventory import Host
from ..records import Run
from ..remote import probing
from ..remote.client import connect
from ..remote.transport import Connector
from ..store import Store
from ..text import dollars
from . import ledger, login, teardown
from .budget import PRICE_SLACK, WIND_DOWN_SECONDS, Budget, CapReached
from .matching import shortfall
from .provider import (
    AccountError,
    Box,
    BoxRequest,
    CreateLeftBox,
    Offer,
    Provider,
    ProviderError,
    Refused,
    TooFast,
)

LATE_SECONDS = 20  # how long after a create call has ended its box may still appear
LOGIN_SECONDS = 180  # how long sshd and the key may lag behind a running box
TOO_FAST_TRIES = 10


class BadBox(OrchError):
    """This box is of no use; another may be."""


class SharedAccount:
    """A provider as the hosts of one run share it, within its rate limits."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.creating = threading.Lock()
        self._listing = threading.Lock()
        self._listed = 0.0
        self._boxes: list[Box] = []

    def boxes_since(self, moment: float) -> list[Box]:
        """The account's boxes, as listed after that monotonic time. One call serves every waiting host."""
        with self._listing:
            if self._listed <= moment:
                asked = time.monotonic()
                self._boxes, self._listed = self.provider.boxes(), asked
            return self._boxes


@dataclass
class RunResources:
    """What the rentals of a run share."""

    store: Store
    run: Run
    connector: Connector
    stop: threading.Event
    budget: Budget
    boot_seconds: float


class Rental:
    def __init__(
        self,
        context: RunResources,
        account: SharedAccount,
        host: Host,
        offer: Offer,
        label: str,
        deadline: float,
    ) -> None:
        self._context, self._account, self._provider = context, account, account.provider
        self._folder = Path(tempfile.mkdtemp(prefix=ledger.FOLDER_PREFIX))
        self._lock_file = (self._folder / ledger.LOCK_FILE).open("w")
        fcntl.flock(self._lock_file, fcntl.LOCK_EX)
        self._host = host.model_copy(update={"identity_file": str(self._folder / "key")})
        self._request = BoxRequest(offer, label, login.make_key(self._folder / "key"), deadline)
        self._ending = threading.Lock()
        self._asked = False
        self.leak: str | None = None
        self.entry = ledger.LedgerEntry(
            label=label,
            provider=self._provider.name,
            account=self._provider.account,
            run=context.run.id,
            host=host.name,
            usd_per_hour=offer.usd_per_hour,
            traffic_usd=offer.traffic_usd,
            created=time.time(),
            deadline=deadline,
            appears_by=0,
            folder=str(self._folder),
        )

    @property
    def ssh_options(self) -> dict[str, str]:
        options = login.ssh_options(self._provider.name, self.entry.name, self._folder / "known_hosts")
        return options | {"IdentitiesOnly": "yes", "IdentityAgent": "none"}

    def must_stop(self) -> str | None:
        if time.time() < self.entry.deadline - WIND_DOWN_SECONDS:
            return None
        return (
            f"the box's time under the cost cap of {dollars(self._context.budget.cap)} ran out. "
            "Raise --max-cost, or --max-time if it is set"
        )

    def create(self) -> str | None:
        """Make the create call. Raises Refused if it surely made nothing; gives its error if unsure."""
        entry, store = self.entry, self._context.store
        tries = 0
        while True:
            self._check_wanted()
            entry.created = time.time()
            entry.appears_by = entry.created + self._provider.create_timeout + LATE_SECONDS
            ledger.save(store, entry)
            self._asked, problem = True, None
            try:
                entry.instance = self._provider.create(self._request)
            except CreateLeftBox as error:
                entry.instance = error.instance
                raise BadBox(str(error)) from None
            except Refused as error:
                self._asked = False
                tries += 1
                if not isinstance(error, TooFast) or tries == TOO_FAST_TRIES:
                    raise
                self._context.stop.wait(min(error.seconds * tries, 60))  # a hasty call draws a penalty
                continue
            except ProviderError as error:
                problem = str(error)
            finally:
                if self._asked:
                    self._context.budget.count(entry)
                    entry.appears_by = time.time() + LATE_SECONDS
                    ledger.save(store, entry)
            return problem

    def bring_up(self, create_problem: str | None, say: Callable[[str], None]) -> tuple[Host, Box]:
        """Wait until the box lets us in, and check it against its offer."""
        entry, context = self.entry, self._context
        give_up = time.monotonic() + context.boot_seconds
        waiting_for, pause, admitted, seen = "it is not listed", 0.25, False, False
        slept_from = time.monotonic()
        while True:
            self._check_wanted()
            try:
                too_late = time.time() >= entry.appears_by
                box = self._find(self._account.boxes_since(slept_from))
                if box is None and seen:
                    raise BadBox("it vanished while starting")
                if box is None and entry.instance is None and too_late:
                    raise BadBox(f"it never appeared ({create_problem or 'the provider reported no error'})")
                if box:
                    seen, waiting_for = True, f"it is still {box.state}"
                    self._check_listing(box)
                    if not admitted:
                        self._provider.add_key(box.id, self._request)
                        admitted = True
                    say(f"instance {box.id} is {box.state}")
                if box and box.routes:
                    give_up = min(give_up, time.monotonic() + LOGIN_SECONDS)
                    return self._enter(box), box
            except AccountError:
                raise
            except (ProviderError, Unreachable) as error:
                waiting_for = str(error)
            slept_from = time.monotonic()
            if slept_from >= give_up:
                raise BadBox(f"it did not come up in time: {waiting_for.rstrip('.')}")
            # Ever more slowly: sshd bans an address that fails to log in too often.
            context.stop.wait(min(pause, give_up - slept_from))
            pause = min(pause * 1.6, 15)

    def end(self) -> None:
        """Destroy the box, whatever state it is in. Sets `leak` if that cannot be confirmed."""
        with self._ending:
            if self._lock_file.closed:
                return
            try:
                if self._asked:
                    teardown.destroy(self._provider, self._context.store, self.entry)
                else:
                    teardown.close(self._provider, self._context.store, self.entry, time.time())
                    ledger.erase(self._context.store, self.entry)
            except teardown.Leak as leak:
                self.leak = str(leak)
            except Exception as error:  # no fault of ours may hide a box that is billing
                if not self._asked or self.entry.ended:
                    raise
                self.leak = str(teardown.Leak(self._provider, self.entry, repr(error)))
            finally:
                self._lock_file.close()
                shutil.rmtree(self._folder, ignore_errors=True)

    def _check_wanted(self) -> None:
        if self._context.stop.is_set():
            raise Unreachable("the run was stopped before the box was ready")
        if reason := self.must_stop():
            raise CapReached(reason)

    def _find(self, boxes: list[Box]) -> Box | None:
        entry = self.entry
        box = next((box for box in boxes if box.id == entry.instance or box.label == entry.label), None)
        if box and entry.instance is None:
            entry.instance = box.id
            ledger.save(self._context.store, entry)
        return box

    def _check_listing(self, box: Box) -> None:
        if box.failure:
            raise BadBox(box.failure)
        offered = self._request.offer.usd_per_hour
        # Until it runs, a box may be listed at the price of its disk alone.
        if box.usd_per_hour and box.usd_per_hour > self.entry.usd_per_hour:
            self.entry.usd_per_hour = box.usd_per_hour
            ledger.save(self._context.store, self.entry)
            if box.usd_per_hour > offered * PRICE_SLACK:
                raise BadBox(
                    f"it was offered at {dollars(offered)} an hour, but costs {dollars(box.usd_per_hour)}"
                )

    def _enter(self, box: Box) -> Host:
        assert self._host.rent
        connector = self._context.connector
        host = login.log_in(connector, self._host, box, self.ssh_options)
        host = host.model_copy(update={"usd_per_hour": self.entry.usd_per_hour})
        try:
            with connect(connector, host, self.ssh_options) as agent:
                probe = probing.probe(agent)
        except HostError as error:
            raise BadBox(str(error)) from None
        if problem := shortfall(probe, self._request.offer, self._host.rent):
            raise BadBox(problem)
        return host
