"""The inventory: hosts, groups, the user's workloads and suites. See docs/inventory.md."""

from .builtin import catalog
from .loader import load
from .schema import (
    Alerts,
    Email,
    Expect,
    Host,
    Inventory,
    Rent,
    Retention,
    Slurm,
    Suite,
)
from .values import expand_env
from .workload import Metric, Workload

__all__ = [
    "Alerts",
    "Email",
    "Expect",
    "Host",
    "Inventory",
    "Metric",
    "Rent",
    "Retention",
    "Slurm",
    "Suite",
    "Workload",
    "catalog",
    "expand_env",
    "load",
]
