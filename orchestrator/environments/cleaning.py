"""`orch clean`: finding, and then removing, what orch put on the hosts."""

from pathlib import Path

from ..agent.protocol.install import Cleaned, Leftovers, Removable
from ..errors import HostError, OrchError
from ..inventory import Inventory
from ..records import Run
from ..remote.pool import visit
from ..text import file_size
from .prefetch import Line, standing_hosts


class Cleaning:
    """Surveys the hosts when it is made. `remove` touches only what that survey found."""

    def __init__(
        self, inventory: Inventory, pattern: str | None, ssh_config: Path | None, runs: list[Run]
    ) -> None:
        self._hosts, self._ssh_config = standing_hosts(inventory, pattern), ssh_config
        self._runs = {run.uid: None if run.finished else run.name for run in runs if not run.source}
        answers = visit(self._hosts, ssh_config, lambda agent, host: agent.list_removable(self._runs))
        self.found = {name: _listing(answer) for name, answer in answers.items()}
        self.removable = {
            name: [item.name for item in answer.removable]
            for name, answer in answers.items()
            if isinstance(answer, Leftovers) and answer.removable
        }

    def remove(self) -> dict[str, list[Line]]:
        hosts = [host for host in self._hosts if host.name in self.removable]
        answers = visit(
            hosts, self._ssh_config, lambda agent, host: agent.remove(self.removable[host.name], self._runs)
        )
        return {name: _outcome(answer) for name, answer in answers.items()}


def _listing(answer: Leftovers | OrchError) -> list[Line]:
    if isinstance(answer, OrchError):
        return [answer]
    kept = [f"kept: {sentence}" for sentence in answer.kept]
    return [*map(_describe, answer.removable), *kept, *map(HostError, answer.problems)]


def _describe(item: Removable) -> str:
    size = "" if item.size is None else f" ({file_size(item.size)})"
    return f"{item.runtime} {item.kind} {item.name}{size}".lstrip()


def _outcome(answer: Cleaned | OrchError) -> list[Line]:
    if isinstance(answer, OrchError):
        return [answer]
    return [f"removed: {answer.removed}", *map(HostError, answer.problems)]
