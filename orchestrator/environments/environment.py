"""What was decided for one workload on one host."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Environment:
    runtime: str
    python: str | None = None
    summary: str = field(default="", compare=False)
