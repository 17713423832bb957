"""The one folder that orch writes to on a host."""

from __future__ import annotations

import os

# This package lives in WORKDIR/agent/DIGEST/; the variable outlasts a detached restart.
WORKDIR_VARIABLE = "ORCH_WORKDIR"


def workdir() -> str:
    path = os.environ.get(WORKDIR_VARIABLE) or os.path.expanduser("~/.cache/orch")
    os.makedirs(path, mode=0o700, exist_ok=True)
    return path


def write_atomically(path: str, data: bytes) -> None:
    partial = f"{path}.{os.getpid()}.part"
    with open(partial, "wb") as file:
        file.write(data)
    os.replace(partial, path)
