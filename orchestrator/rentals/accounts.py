"""The user's accounts, by the providers' names in the inventory."""

import importlib
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..inventory import Rent
from .lookup import Listing, list_boxes
from .provider import Offer, Provider, TryAgain

LONGEST_CREATE_GAP = 15


def provider_class(name: str) -> type[Provider]:
    importlib.import_module(f".providers.{name}", __package__)
    return next(provider for provider in Provider.__subclasses__() if provider.name == name)


class Accounts(dict[str, Provider]):
    """Opens each provider on first use. That reads its credentials, and raises BadInput without them."""

    def __init__(self) -> None:
        self._searches: dict[str, list[Offer]] = {}

    def __missing__(self, name: str) -> Provider:
        return self.setdefault(name, provider_class(name)())

    def offers(self, rent: Rent) -> list[Offer]:
        """The offers that fit. Searches are rationed, so a range of hosts that ask alike shares one."""
        key = rent.model_dump_json()
        if key not in self._searches:
            self._searches[key] = self[rent.provider].offers(rent)
        return self._searches[key]


class SharedAccount:
    """A provider as the hosts of one run share it, within its rate limits."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.creating = threading.Lock()
        self._lock = threading.Lock()
        self._listed, self._listing = 0.0, Listing()
        self._create_gap = self._next_create = 0.0

    @contextmanager
    def paced(self, stop: threading.Event) -> Iterator[None]:
        """Around a create call, with `creating` held: keeps the gap that a rate limit has asked for."""
        if (left := self._next_create - time.monotonic()) > 0:
            stop.wait(left)
        try:
            yield
        except TryAgain as error:
            self._create_gap = min(error.seconds, LONGEST_CREATE_GAP)
            raise
        finally:
            self._next_create = time.monotonic() + self._create_gap

    def listing_since(self, moment: float) -> Listing:
        """The account's list, as read after that monotonic time. One call serves every waiting host."""
        with self._lock:
            if self._listed <= moment:
                self._listed, self._listing = time.monotonic(), list_boxes(self.provider)
            return self._listing
