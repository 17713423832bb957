"""What the hosts of one run share."""

import threading
from dataclasses import dataclass, field

from ..environments import Provisioner
from ..plan import Plan
from ..remote.pool import Slots
from ..remote.transport import Connector
from ..store.ongoing import Ongoing
from .progress import Board


@dataclass
class RunState:
    plan: Plan
    ongoing: Ongoing
    connector: Connector
    provisioner: Provisioner
    board: Board
    detach: bool = False  # leave each host once it is started
    stop: threading.Event = field(default_factory=threading.Event)  # the run is cancelled
    slots: Slots = field(default_factory=Slots)
    names_by_identity: dict[str, set[str]] = field(default_factory=dict)
    queued_probes: set[str] = field(default_factory=set)  # hosts whose probing job must be withdrawn
