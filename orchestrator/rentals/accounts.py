"""The user's accounts, by the providers' names in the inventory."""

import importlib

from ..inventory import Rent
from .provider import Offer, Provider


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
