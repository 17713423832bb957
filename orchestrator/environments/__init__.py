"""Which environment a workload needs on a host, and getting it there."""

from .environment import Environment
from .provisioner import Provisioner

__all__ = ["Environment", "Provisioner"]
