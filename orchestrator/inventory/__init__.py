"""The inventory: hosts, groups, the user's workloads and suites. See docs/inventory.md."""

from .loader import catalog, load
from .schema import (
    Alerts,
    Email,
    Expect,
    Host,
    Inventory,
    Metric,
    Rent,
    Retention,
    Slurm,
    Suite,
    Workload,
)
from .values import expand_env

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
