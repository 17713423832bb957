"""Getting an environment's wheels onto the controller or a host."""

import sys
import threading
from pathlib import Path

from ..agent.files import file_chunks
from ..agent.install import wheels
from ..agent.protocol.install import WheelRequest
from ..errors import HostError
from ..inventory import Host
from ..remote.client import Agent
from .environment import Progress
from .sharing import Meter, Shared


class Wheelhouse:
    def __init__(self, folder: Path, shared: Shared) -> None:
        self.folder = folder
        self._shared = shared
        self._pip = threading.Lock()  # requests overlap, and each wheel should be downloaded once

    def fetch(self, request: WheelRequest, source: str | None, progress: Progress) -> list[list[str]]:
        """Fetches wheels on the controller, with the user's own pip settings."""
        if wheels.is_folder(source) and not Path(str(source)).expanduser().is_dir():
            raise HostError(
                f"`wheels: {source}` is no folder on the controller. Give a folder or an index's URL"
            )

        def work() -> list[list[str]]:
            with self._pip:
                return wheels.fetch(request, self.folder, sys.executable, source)

        progress("fetching wheels on the controller")
        return self._shared.once(("wheels", repr(request), source), work)

    def host_fetches(self, agent: Agent, host: Host, python: str | None) -> bool:
        """Whether the host is to fetch for itself, which is usually faster than the controller's uplink."""
        return host.delivery != "ship" and not wheels.is_folder(host.wheels) and agent.has_pip(python)

    def bring(
        self, agent: Agent, host: Host, request: WheelRequest, python: str | None, progress: Progress
    ) -> tuple[list[list[str]], int]:
        """Gets wheels onto a host. Returns their names by layer, and the bytes sent."""
        on_host = None
        if self.host_fetches(agent, host, python):
            progress("fetching wheels on the host")
            try:
                return agent.download_wheels(request, python, host.wheels), 0
            except HostError as error:
                on_host = error
        try:
            layers = self.fetch(request, host.wheels, progress)
        except HostError as error:
            if not on_host:
                raise
            same = str(error.__cause__) == str(on_host)
            raise HostError(
                f"on the host and {error}" if same else f"on the host, {on_host}; {error}"
            ) from None
        sizes = {name: (self.folder / name).stat().st_size for layer in layers for name in layer}
        lacking = agent.lacking_wheels(sizes)
        meter = Meter("wheels", sum(sizes[name] for name in lacking), progress)
        with self._shared.uplink:
            for name in lacking:
                agent.send_wheel(meter.count(file_chunks(self.folder / name)), name, sizes[name])
        return layers, meter.sent
