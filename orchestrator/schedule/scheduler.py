"""What every scheduler can do, and the pass that it is asked to start."""

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self

from ..errors import BadInput

if TYPE_CHECKING:
    from ..inventory.cron_expression import Expression


@dataclass(frozen=True)
class ScheduledPass:
    name: str  # of its unit or crontab line
    suite: str
    expression: "Expression"
    argv: tuple[str, ...]
    search_path: str
    log: Path

    @classmethod
    def of(
        cls, inventory: Path, store: Path, suite: str, expression: "Expression", paths: dict[str, Path | None]
    ) -> Self:
        """Every path is spelled out, as a scheduler has no working directory, virtualenv or variables."""
        options = {"--inventory": inventory, "--store": store, **paths}
        argv = [sys.executable, "-P", "-m", "orchestrator", "schedule", "run", suite]
        argv += [word for option, path in options.items() if path for word in (option, str(path.absolute()))]
        for word in argv:
            if not word.isprintable():
                raise BadInput(f"{word!r} has a character that a schedule cannot hold. Rename it.")
        folders = dict.fromkeys(os.environ.get("PATH", os.defpath).split(":"))
        usable = [f for f in folders if f.startswith("/") and f.isprintable() and os.path.isdir(f)]
        name, search_path = name_prefix(inventory) + slug(suite), ":".join(usable) or os.defpath
        return cls(name, suite, expression, tuple(argv), search_path, log_path(store, suite))


class Scheduler(Protocol):
    name: str

    def available(self) -> bool: ...

    def render(self, scheduled: ScheduledPass) -> str:
        """The text that `install` writes."""

    def install(self, scheduled: ScheduledPass) -> None: ...

    def remove(self, name: str) -> None: ...

    def installed(self) -> list[str]:
        """The names of the passes that it has, of any inventory."""

    def warnings(self) -> list[str]:
        """Whatever would keep it from starting a pass."""

    def where_logged(self, name: str, log: Path) -> str:
        """The file, or the command, that shows a pass's output."""


def slug(suite: str) -> str:
    """The suite's name, fit for a file or a unit."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", suite)[:60]
    return suite if plain == suite else f"{plain}-{_digest(suite)}"


def name_prefix(inventory: Path) -> str:
    """The start of a pass's name, which keeps apart inventories that have a suite of the same name."""
    return f"orch-{_digest(str(inventory.resolve()))}-"


def log_path(store_folder: Path, suite: str) -> Path:
    return store_folder.absolute() / f"schedule-{slug(suite)}.log"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
