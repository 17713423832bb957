"""Which runtimes work. Asking them costs more than all the rest of a probe, so the answer is kept a while."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import time

from ... import home, lock
from ...files import write_atomically

KEPT_SECONDS = 600
_STEERING = ("PATH", "HOME", "DOCKER", "CONTAINER", "APPTAINER", "XDG_RUNTIME", "XDG_CONFIG", "XDG_DATA")


def survey(reuse: bool) -> tuple[list[str], dict[str, str]]:
    path = os.path.join(home.BUNDLE, f"runtimes-{os.uname().nodename}.json")  # hosts may share a workdir
    circumstances = _circumstances()
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        at, then, working, problems = json.load(file)
        if reuse and then == circumstances and 0 <= time.time() - at < KEPT_SECONDS:
            return working, problems

    from ... import runtimes

    working, problems = runtimes.survey()
    if reuse or os.path.exists(path):
        with contextlib.suppress(OSError):
            write_atomically(path, json.dumps([time.time(), circumstances, working, problems]).encode())
    return working, problems


def _circumstances() -> str:
    """Changes when a runtime is installed, Docker starts or stops, or the user joins a group."""
    socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").replace("unix://", "")
    facts: list[object] = [lock.boot_id(), os.getgroups()]
    facts += sorted(item for item in os.environ.items() if item[0].startswith(_STEERING))
    for path in filter(None, [socket, *map(shutil.which, ("docker", "podman", "apptainer"))]):
        with contextlib.suppress(OSError):
            facts += [path, os.stat(path).st_ctime_ns]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
