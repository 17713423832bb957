"""What this host is. No hardware is cached, so a lost card or a changed limit shows at once."""

from __future__ import annotations

import os
import shutil
import sys
from typing import Any

from ...protocol.probe import Probe


def collect(reuse_runtimes: bool = False) -> Probe:
    # Imported here because the sampler uses this package's modules, and they use the sampler's.
    from ... import home, lock
    from ..sensors import cpu as cpu_sensors
    from . import cpu, engines, gpus, mac, memory, system

    cards, warnings = gpus.describe()
    working, problems = engines.survey(reuse_runtimes)
    probe: dict[str, Any] = {
        "machine_id": lock.machine_id(),
        "hostname": os.uname().nodename,
        "system": system.describe(home.workdir()),
        "cpu": {**cpu.describe(), **cpu_sensors.overview()},
        "memory": memory.describe(),
        "gpus": cards,
        "runtimes": working,
        "runtime_problems": problems,
        "hpl": shutil.which("xhpl") or shutil.which("hpcc"),
        "warnings": warnings,
    }
    if sys.platform == "darwin":
        its_cpu, its_memory = mac.describe()
        probe["cpu"].update(its_cpu)
        probe["memory"].update(its_memory)
    return Probe.parse(probe, lenient=True)
