"""The workdir's folders for environments, and the free space in them."""

from __future__ import annotations

import math
import os
import shutil
from pathlib import Path

from ..errors import AgentError
from ..home import workdir


def folder(*parts: str) -> Path:
    """A path under the workdir, in venvs, wheels, images or layers. It is not created."""
    return Path(workdir(), *parts)


def confined_to(scratch: str) -> dict[str, str]:
    """The environment for a Python that is to write no temporary file elsewhere, and no bytecode unasked."""
    return {**os.environ, "TMPDIR": os.path.abspath(scratch), "PYTHONDONTWRITEBYTECODE": "1"}


def require_space(path: str | Path, needed: int) -> None:
    for place in (Path(path), *Path(path).parents):
        try:
            free = shutil.disk_usage(place).free
        except OSError:  # not made yet, or not ours to look into
            continue
        if free < needed:
            raise AgentError(
                f"{path} has {free / 1e6:,.0f} MB free, and {math.ceil(needed / 1e6):,} MB is needed. "
                "Make room there; `orch clean` removes what orch put on a host"
            )
        return
