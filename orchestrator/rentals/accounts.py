"""The providers, by their names in the inventory."""

from collections.abc import Callable

from .gpueater import GpuEater
from .interface import Provider
from .vast import Vast

PROVIDERS: dict[str, Callable[[], Provider]] = {"vast": Vast, "gpueater": GpuEater}


class Accounts(dict[str, Provider]):
    """Opens each provider on first use. That reads its credentials, and raises BadInput without them."""

    def __missing__(self, name: str) -> Provider:
        return self.setdefault(name, PROVIDERS[name]())
