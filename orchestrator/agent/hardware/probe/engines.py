"""Which runtimes work. Asking them costs more than all the rest of a probe, so the answer is cached."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time

from ... import home, lock, runtimes
from ...files import write_atomically

KEPT_SECONDS = 600
_VARIABLES = ("PATH", "HOME", "XDG_RUNTIME", "XDG_CONFIG", "XDG_DATA")


def survey(reuse: bool) -> runtimes.Survey:
    path = os.path.join(home.BUNDLE, f"runtimes-{os.uname().nodename}.json")  # hosts may share a workdir
    key = _cache_key()
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        at, its_key, cached = json.load(file)
        if reuse and its_key == key and 0 <= time.time() - at < KEPT_SECONDS:
            return runtimes.Survey.parse(cached)
    found = runtimes.survey()
    if reuse or os.path.exists(path):
        with contextlib.suppress(OSError):
            write_atomically(path, json.dumps([time.time(), key, found.to_json()]).encode())
    return found


def _cache_key() -> str:
    """Changes when a runtime is installed, its daemon starts or stops, or the user joins a group."""
    prefixes = sum((runtime.variables for runtime in runtimes.ALL), _VARIABLES)
    facts: list[object] = [lock.boot_id(), os.getgroups()]
    facts += sorted(item for item in os.environ.items() if item[0].startswith(prefixes))
    for path in (path for runtime in runtimes.ALL for path in runtime.watched_files()):
        with contextlib.suppress(OSError):
            facts += [path, os.stat(path).st_ctime_ns]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
