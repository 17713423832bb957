"""Which runtimes work. Asking them costs more than all the rest of a probe, so the answer is cached."""

from __future__ import annotations

import contextlib
import json
import os
import time

from ... import home, lock
from ...protocol.probe import RuntimeSurvey

KEPT_SECONDS = 600
_VARIABLES = ("PATH", "HOME", "XDG_RUNTIME", "XDG_CONFIG", "XDG_DATA")


def survey(reuse: bool) -> RuntimeSurvey:
    path = os.path.join(home.BUNDLE, f"runtimes-{os.uname().nodename}.json")  # hosts may share a workdir
    # The cache lists what it depends on, so that a repeated probe need not import the runtimes.
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        at, variables, files, state, cached = json.load(file)
        if reuse and 0 <= time.time() - at < KEPT_SECONDS and state == _state_of(variables, files):
            return RuntimeSurvey.parse(cached)

    from ... import runtimes
    from ...files import write_atomically

    variables = [prefix for runtime in runtimes.ALL for prefix in runtime.variables]
    files = [name for runtime in runtimes.ALL for name in runtime.watched_files()]
    state, found = _state_of(variables, files), runtimes.survey()
    if reuse or os.path.exists(path):
        with contextlib.suppress(OSError):
            write_atomically(
                path, json.dumps([time.time(), variables, files, state, found.to_json()]).encode()
            )
    return found


def _state_of(variables: list[str], files: list[str]) -> str:
    """A digest that changes when a runtime is installed or its daemon restarts, or the user joins a group."""
    facts: list[object] = [lock.boot_id(), os.getgroups()]
    facts += sorted(item for item in os.environ.items() if item[0].startswith((*_VARIABLES, *variables)))
    for path in files:
        with contextlib.suppress(OSError):
            facts += [path, os.stat(path).st_ctime_ns]
    return lock.sha256(ascii(facts).encode())
