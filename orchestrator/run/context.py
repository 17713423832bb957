"""What the hosts of one run share."""

import threading
from dataclasses import dataclass, field

from ..environments import Provisioner
from ..plan import Plan
from ..store.ongoing import Ongoing
from ..transport import Connector
from .fleet import Slots
from .progress import Board


@dataclass
class Context:
    plan: Plan
    ongoing: Ongoing
    connector: Connector
    provisioner: Provisioner
    board: Board
    detach: bool = False  # leave each host once it is started
    stop: threading.Event = field(default_factory=threading.Event)  # the run is cancelled
    slots: Slots = field(default_factory=Slots)
    names_by_identity: dict[str, list[str]] = field(default_factory=dict)
