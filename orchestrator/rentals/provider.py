"""What a provider of rented boxes must do, and the types of its answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import OrchError
from ..inventory import Rent


class ProviderError(OrchError):
    """A call failed, and whether it took effect is unknown."""


class Refused(ProviderError):
    """The provider says that the call had no effect."""


class NotSent(Refused):
    """The call never reached the provider."""


class TryAgain(ProviderError):
    """The same call may work after `seconds`. This one may have taken effect all the same."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class AccountError(Refused):
    """A bad key, no credit or a spent quota: neither waiting nor another offer helps."""


class CreateLeftBox(ProviderError):
    """A create failed, but its reply names an instance."""

    def __init__(self, reason: str, instance: str) -> None:
        super().__init__(reason)
        self.instance = instance


@dataclass(frozen=True)
class Offer:
    id: str
    usd_per_hour: float  # disk included
    image: str
    traffic_usd: float = 0.0  # estimate for downloading the image
    machine_id: str | None = None  # None for a product that many machines serve
    gpu: str | None = None
    gpus: int | None = None
    gpu_memory_gb: float | None = None
    cpu: str | None = None
    ram_gb: float | None = None
    reliability: float | None = None
    disk_gb: float | None = None
    place: str | None = None

    @property
    def hardware(self) -> str:
        if self.gpu and self.gpus:
            return f"{self.gpus} x {self.gpu}"
        return self.gpu or self.cpu or "unknown hardware"


@dataclass(frozen=True)
class BoxRequest:
    offer: Offer
    label: str  # unique, and all that makes a box ours
    public_key: str
    deadline: float  # when the box should destroy itself, if it can


@dataclass(frozen=True)
class Box:
    id: str
    label: str | None
    state: str  # in the provider's own word
    failure: str | None = None  # why it will never come up
    routes: tuple[tuple[str, int], ...] = ()  # (address, port), best first; empty until it runs
    user: str = "root"
    usd_per_hour: float | None = None
    machine_id: str | None = None
    image_missing: bool = False  # the failure is that no registry has its image


class Provider(ABC):
    """One account at one provider. Thread-safe. A call that cannot tell raises ProviderError."""

    name: str
    console: str  # where a person can see and destroy the boxes
    account: str  # tells one login from another, and reveals neither
    create_timeout: float  # the longest that `create` waits for its reply
    self_destructs = False  # its boxes obey BoxRequest.deadline
    self_destruct_check: str | None = None  # a command for the box, which prints why it will not
    boxes_are_containers = False  # and so cannot start one

    @abstractmethod
    def offers(self, rent: Rent) -> list[Offer]:
        """The offers that fit, cheapest first."""

    @abstractmethod
    def create(self, wanted: BoxRequest) -> str | None:
        """Rent once, with no retry. Gives the instance id that the reply names, if any."""

    def add_key(self, box: Box, wanted: BoxRequest) -> None:
        """Let the request's key log in, unless `create` has seen to that."""
        return None

    @abstractmethod
    def pages(self) -> Iterator[list[Box]]:
        """Every box of the account, ours or not, in a finite number of pages."""

    def boxes(self) -> list[Box]:
        return [box for page in self.pages() for box in page]

    def box(self, instance: str) -> Box | None:
        """The box with this id. None only if the provider says that there is no such box."""
        return next((box for box in self.boxes() if box.id == instance), None)

    @abstractmethod
    def destroy(self, box: Box) -> None:
        """Ask the provider to destroy a box. Only a later look shows that it did."""

    def clean_up(self, labels: set[str]) -> None:
        """Remove whatever else `create` left in the account under these labels."""
        return None
