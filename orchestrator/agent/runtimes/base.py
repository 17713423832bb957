"""What every runtime is given, and what it must answer."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Sequence

from ..errors import AgentError


@dataclass
class Launch:
    """One process to start."""

    name: str  # unique; also the container's name
    argv: Sequence[str]
    env: dict[str, str] = field(default_factory=dict)  # beyond the host's own
    cwd: str = "/"
    mounts: Sequence[tuple[str, bool]] = ()  # (path, read only); the same path inside
    gpus: Sequence[dict[str, Any]] = ()  # entries of the probe
    hide_gpus: bool = False
    host_network: bool = False
    environment: dict[str, Any] = field(default_factory=dict)  # as Provisioner.deliver returned it

    def resolved_argv(self) -> list[str]:
        """The command, with `python` replaced by the environment's interpreter."""
        python = self.environment.get("python")
        if python and self.argv[0] == "python":
            return [python, *self.argv[1:]]
        return list(self.argv)

    def container_env(self) -> dict[str, str]:
        """A container inherits nothing, so the inventory's `env:` is handed in by name."""
        names = self.environment.get("host_env", ())
        return {**{name: os.environ[name] for name in names if name in os.environ}, **self.env}

    def checked_mounts(self) -> list[tuple[str, bool]]:
        """Each folder once, writable if anyone asked for that, parents first."""
        read_only: dict[str, bool] = {}
        for path, protected in self.mounts:
            path = os.path.abspath(os.path.expanduser(path))
            if not os.path.exists(path):
                raise AgentError(f"{path} does not exist on this host. Create it, or take it out of `mounts`")
            read_only[path] = read_only.get(path, True) and protected
        return sorted(read_only.items())


class Runtime(ABC):
    name: str

    @abstractmethod
    def problem(self) -> str | None:
        """Why this runtime does not work here, and the fix; None if it does."""

    @abstractmethod
    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        """The arguments and the whole environment to hand to Popen."""

    def gpu_problem(self, vendor: str) -> str | None:
        """Why it cannot hand this vendor's cards to a workload; None if it can."""
        return None

    def main_pid(self, name: str) -> int | None:
        """The workload's process on the host, where that is no descendant of the command."""
        return None

    def was_oom_killed(self, name: str) -> bool:
        return False

    def remove(self, name: str) -> None:
        """Kill and remove whatever outlives the command's own processes."""
        return None
