"""Runs a workload on the harness, in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from typing import Any

from orchestrator.paths import WORKLOADS


def environment(**extra: str) -> dict[str, str]:
    """Without the variables that would hold a peer's OpenBLAS to an older CPU's kernel."""
    kept = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return {**kept, "PYTHONPATH": str(WORKLOADS), **extra}


def workload(file: str, carry: Any = None, quick: bool = False, **params: Any) -> dict[str, Any]:
    """The result event, or the skip event if the workload does not apply to this machine."""
    with tempfile.NamedTemporaryFile("w") as trial:
        json.dump({"params": params, "carry": carry, "quick": quick}, trial)
        trial.flush()
        command = [sys.executable, "-m", "orch_harness", file]
        done = subprocess.run(command, env=environment(ORCH_TRIAL=trial.name), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{file} {params} failed:\n{done.stderr[-2000:]}")
    event = json.loads(done.stdout.splitlines()[-1])
    if event.get("valid") is False:
        sys.exit(f"{file} {params}: {event['reason']}")
    return event
