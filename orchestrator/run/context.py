"""What the hosts of one run share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..environments import Provisioner
from ..plan import Plan
from ..remote.pool import Slots
from ..remote.transport import Connector
from ..store.ongoing import Ongoing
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
    names_by_identity: dict[str, set[str]] = field(default_factory=dict)
    owing: set[str] = field(default_factory=set)  # hosts that, though not started, have something to undo

    @contextmanager
    def owing_cleanup(self, name: str) -> Iterator[None]:
        self.owing.add(name)
        try:
            yield
        finally:
            self.owing.discard(name)
