"""The inventory: hosts, groups, the user's workloads and suites. See docs/inventory.md."""

from .builtin import catalog
from .loader import load
from .schema import Alerts, Email, Expect, Host, Inventory, Rent, Suite
from .values import expand_env
from .workload import Workload

__all__ = [
    "Alerts",
    "Email",
    "Expect",
    "Host",
    "Inventory",
    "Rent",
    "Suite",
    "Workload",
    "catalog",
    "expand_env",
    "load",
]
