"""From what the user asked for to cells: hosts x devices x workloads x parameters."""

from .build import Plan, Task, build, repeat, with_secrets
from .request import Request

__all__ = ["Plan", "Request", "Task", "build", "repeat", "with_secrets"]
