"""The life of one box that we rent: record, create, wait, check, destroy."""

import fcntl
import itertools
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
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
from . import ledger, login, teardown, timeouts
from .accounts import SharedAccount
from .budget import PRICE_SLACK, WIND_DOWN_SECONDS, Budget, CapReached
from .lookup import Lookup, look_up
from .matching import shortfall
from .provider import (
    AccountError,
    Box,
    BoxRequest,
    CreateLeftBox,
    NotSent,
    Offer,
    ProviderError,
    Refused,
    TryAgain,
)

LATE_SECONDS = 20  # how long after a create call has ended its box may still appear
LOGIN_SECONDS = 180  # how long sshd and the key may lag behind a running box
CREATE_TRIES = 10


class BadBox(OrchError):
    """This box is of no use; another may be."""


class BadImage(OrchError):
    """The user's image is not to be had, on this box or another."""


@dataclass
class RunResources:
    """What the rentals of a run share."""

    store: Store
    run: Run
    connector: Connector
    stop: threading.Event
    budget: Budget
    boot_seconds: float
    note: Callable[[str], None]  # a line of its own for the user
    hurried: Callable[[], bool]  # the user no longer waits for a box to be shown gone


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
        self._folder = Path(tempfile.gettempdir(), ledger.FOLDER_PREFIX + secrets.token_hex(8))
        self._host = host.model_copy(update={"identity_file": str(self._folder / ledger.KEY_FILE)})
        self._private_key, public_key = login.make_key()
        self._request = BoxRequest(offer, label, public_key, deadline)
        self._ending, self._ended, self._held = threading.Lock(), False, ExitStack()
        self._seen: dict[str, Box] = {}  # every box that was shown with our label
        self.asked = False  # a create call may have reached the provider
        self.leaked = False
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
            creates=0,
        )

    @property
    def ssh_options(self) -> dict[str, str]:
        return login.own_ssh_options(self._provider.name, self.entry.name, self._folder)

    def must_stop(self) -> str | None:
        if time.time() < self.entry.deadline - WIND_DOWN_SECONDS:
            return None
        return (
            f"the box's time under the cost cap of {dollars(self._context.budget.cap)} ran out. "
            "Raise --max-cost, or --max-time if it is set"
        )

    def create(self) -> str | None:
        """Ask for the box. Raises Refused if the provider refuses; gives the call's error if unsure."""
        self.entry.created = time.time()
        with timeouts.limited(interrupted=self._unwanted):
            for tries in itertools.count(1):
                try:
                    with self._account.paced(self._context.stop):
                        self._create_once()
                except CreateLeftBox as error:
                    raise BadBox(str(error)) from None
                except TryAgain as error:
                    self._context.stop.wait(min(error.seconds * tries, 60))  # a hasty call draws a penalty
                    self._check_wanted()
                    if self._look_up(time.monotonic()).boxes:
                        break
                    if tries == CREATE_TRIES:
                        raise Refused(str(error)) from None
                except Refused:
                    raise
                except ProviderError as error:
                    return str(error)
                else:
                    break
        return None

    def _create_once(self) -> None:
        """One create call, which is on record before it is made."""
        entry, store, asked_before = self.entry, self._context.store, self.asked
        self._check_wanted()
        entry.creates += 1
        entry.appears_by = time.time() + self._provider.create_timeout + LATE_SECONDS
        ledger.save(store, entry)
        if not asked_before:
            self._make_folder()
            self._context.budget.count(entry)
        self.asked, answered = True, True
        try:
            entry.named_in_reply = self._provider.create(self._request)
        except CreateLeftBox as error:
            entry.named_in_reply = error.instance
            raise
        except Refused as error:
            entry.creates -= 1
            self.asked = asked_before or not isinstance(error, NotSent)
            raise
        except timeouts.TimedOut:
            answered = False  # the provider may be at work on it for the whole timeout
            raise
        finally:
            if answered:
                entry.appears_by = time.time() + LATE_SECONDS
                ledger.save(store, entry)

    def _make_folder(self) -> None:
        self._folder.mkdir(mode=0o700)
        fcntl.flock(self._held.enter_context((self._folder / ledger.LOCK_FILE).open("w")), fcntl.LOCK_EX)
        (self._folder / ledger.KEY_FILE).touch(mode=0o600)
        (self._folder / ledger.KEY_FILE).write_bytes(self._private_key)

    def bring_up(self, create_problem: str | None, say: Callable[[str], None]) -> tuple[Host, Box]:
        """Wait until the box lets us in, and check it against its offer."""
        give_up = time.monotonic() + self._context.boot_seconds
        waiting_for, pause, keyed = "it is not listed", 0.25, None
        slept_from = time.monotonic()
        while True:
            self._check_wanted()
            box = None
            try:
                with timeouts.limited(interrupted=self._unwanted):
                    if box := self._find(slept_from, create_problem):
                        waiting_for = f"it is still {box.state}"
                        self._check_listing(box)
                        if keyed != box.id:
                            with suppress(ProviderError):  # the box may have the key from its create
                                self._provider.add_key(box, self._request)
                                keyed = box.id
                        say(f"instance {box.id} is {box.state}")
                if box and box.routes and not self._unwanted():
                    give_up = min(give_up, time.monotonic() + LOGIN_SECONDS)
                    return self._enter(box), box
            except AccountError:
                raise
            except ProviderError as error:
                waiting_for = str(error)
            except Unreachable as error:
                waiting_for = str(error)
                if box and not error.transient:
                    pause = max(pause, login.PENALTY_SECONDS * len(box.routes))
            slept_from = time.monotonic()
            if slept_from >= give_up:
                raise BadBox(f"it did not come up in time: {waiting_for.rstrip('.')}")
            self._context.stop.wait(min(pause, give_up - slept_from))
            pause = min(pause * 1.6, 15)

    def end(self) -> None:
        """Destroy the box, whatever state it is in. Sets `leaked` if that cannot be confirmed."""
        context, entry = self._context, self.entry
        with self._ending, self._held, timeouts.limited(interrupted=context.hurried):
            if self._ended:
                return
            self._ended = True
            try:
                if self.asked:
                    seen = list(self._seen.values())
                    teardown.destroy(self._provider, context.store, entry, seen, context.note)
                elif entry.appears_by:  # it is on record, and a login key may be in the account
                    teardown.close(self._provider, context.store, entry, time.time())
            except teardown.Leak:
                self.leaked = True  # the run's sweep tries again, and has the last word
            finally:
                shutil.rmtree(self._folder, ignore_errors=True)

    def _unwanted(self) -> bool:
        return self._context.stop.is_set() or bool(self.must_stop())

    def _check_wanted(self) -> None:
        if self._context.stop.is_set():
            raise Unreachable("the run was stopped before the box was ready")
        if reason := self.must_stop():
            raise CapReached(reason)

    def _look_up(self, since: float) -> Lookup:
        known = self.entry.ids
        found = look_up(self._provider, self.entry, self._account.listing_since(since))
        self._seen |= {box.id: box for box in found.boxes}
        if self.entry.ids != known:
            ledger.save(self._context.store, self.entry)
        return found

    def _find(self, since: float, create_problem: str | None) -> Box | None:
        found = self._look_up(since)
        for duplicate in found.boxes[1:]:
            with suppress(ProviderError):  # `end` makes sure
                self._provider.destroy(duplicate)
        if found.boxes:
            return found.boxes[0]
        if found.problem:
            raise found.problem
        if self._seen:
            raise BadBox("it vanished while starting")
        if not found.awaited:
            raise BadBox(f"it never appeared ({create_problem or 'the provider reported no error'})")
        return None

    def _check_listing(self, box: Box) -> None:
        if box.image_missing and self._host.rent and self._host.rent.image:
            raise BadImage(f"no registry gives the image: {box.failure}. Check `image` under `rent:`")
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
        check = self._provider.self_destruct_check
        if check and (why := login.ask(connector, host, self.ssh_options, check)):
            self._context.note(
                f"warning: {self.entry.title} cannot destroy itself, as {why}. "
                "If this controller dies, the box bills until you run `orch rentals destroy --all`."
            )
        return host
