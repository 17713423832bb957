"""What one `orch run` asks for."""

from typing import Any, Self

from pydantic import BaseModel

from ..inventory import Inventory


class Request(BaseModel):
    """Durations are in seconds."""

    hosts: str | None = None
    workloads: list[str] = []
    command: list[str] = []
    files: list[str] = []
    sets: list[str] = []
    suite: str | None = None
    device: str | None = None
    label: str | None = None
    quick: bool = False
    trials: int | None = None
    runtime: str | None = None
    timeout: float | None = None
    max_time: float | None = None
    wait: float | None = None
    cool_down: float | None = None
    max_cost: float | None = None
    yes: bool = False
    skip_busy: bool = False
    hosts_at_once: int | None = None

    @classmethod
    def for_suite(cls, inventory: Inventory, name: str) -> Self:
        suite = inventory.suite(name)
        options: dict[str, Any] = suite.model_dump(exclude_none=True, exclude={"workloads", "schedule"})
        return cls(suite=name, workloads=list(suite.workloads), **options)
