"""What the hosts of one run share."""

import threading
from dataclasses import dataclass, field

from ..environments import Provisioner
from ..errors import OrchError
from ..plan import Plan
from ..remote.pool import Slots
from ..remote.transport import Connector
from ..store.ongoing import Ongoing
from .progress import Board


@dataclass(frozen=True)
class Errand:
    """What a controller is to do with the hosts of a run. By default it sees them all to their end."""

    hosts: list[str] | None = None  # only these
    detach: bool = False  # leave each host once it is started
    collect_until: float | None = None  # start nothing, and leave a host that is still at work by then
    stops: dict[str, OrchError | None] = field(default_factory=dict)  # how stopping went, if it was tried


@dataclass
class RunState:
    plan: Plan
    ongoing: Ongoing
    connector: Connector
    provisioner: Provisioner
    board: Board
    errand: Errand = field(default_factory=Errand)
    stop: threading.Event = field(default_factory=threading.Event)  # the run is cancelled
    slots: Slots = field(default_factory=Slots)
    names_by_identity: dict[str, set[str]] = field(default_factory=dict)
    queued_probes: set[str] = field(default_factory=set)  # hosts whose probing job must be withdrawn
    staged: set[str] = field(default_factory=set)  # hosts that have a folder to remove if they never start
    rejoined: set[str] = field(default_factory=set)  # hosts on a box that an earlier controller rented
    lost: set[str] = field(default_factory=set)  # hosts whose box went before it was collected
    left_open: dict[str, OrchError] = field(default_factory=dict)  # hosts that an error kept us from closing
