"""What a scheduler is asked to start, whichever scheduler it is."""

import hashlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from ..errors import BadInput
from ..inventory.cron_expression import Expression


@dataclass(frozen=True)
class Entry:
    name: str
    suite: str
    expression: Expression
    argv: list[str]
    search_path: str
    log: Path


def slug(suite: str) -> str:
    """The suite's name, fit for a file or a unit."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", suite)[:60]
    return suite if plain == suite else f"{plain}-{_digest(suite)}"


def prefix(inventory: Path) -> str:
    """Keeps apart the entries of inventories that have a suite of the same name."""
    return f"orch-{_digest(str(inventory.resolve()))}-"


def name(inventory: Path, suite: str) -> str:
    return prefix(inventory) + slug(suite)


def log_path(store_folder: Path, suite: str) -> Path:
    return store_folder.absolute() / f"schedule-{slug(suite)}.log"


def build(
    inventory: Path, store_folder: Path, suite: str, schedule: str, paths: dict[str, Path | None]
) -> Entry:
    """Every path is spelled out, as a scheduler has no working directory, virtualenv or variables."""
    options = {"--inventory": inventory, "--store": store_folder, **paths}
    argv = [sys.executable, "-P", "-m", "orchestrator", "schedule", "run", suite]
    argv += [word for option, path in options.items() if path for word in (option, str(path.absolute()))]
    for word in argv:
        if not word.isprintable():
            raise BadInput(f"{word!r} has a character that a schedule cannot hold. Rename it.")
    folders = [
        f for f in os.environ.get("PATH", os.defpath).split(":") if f.startswith("/") and f.isprintable()
    ]
    search_path = ":".join(dict.fromkeys(filter(os.path.isdir, folders))) or os.defpath
    log = log_path(store_folder, suite)
    return Entry(name(inventory, suite), suite, Expression(schedule), argv, search_path, log)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]
