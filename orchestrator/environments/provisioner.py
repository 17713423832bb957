"""Decides on an environment, then makes it ready."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from ..errors import HostError
from ..records import Json
from .environment import Environment


class Provisioner:
    def __init__(self, cache_dir: Path) -> None:
        self._cache_dir = cache_dir

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def describe(
        self,
        link: Any,
        host: Any,
        probe: Json,
        workload: Any,
        gpus: list[Json],
        runtime: str | None = None,
        system_packages: tuple[str, ...] = (),
    ) -> Environment:
        if not workload.image and not workload.dockerfile and workload.requirements is None:
            return Environment("native", summary="native, the host as it is")
        if not host.python:
            raise HostError(
                "no environment for this workload. Give the host a `python:` that has its packages"
            )
        return Environment("native", host.python, f"native, the host's own {host.python}")

    def deliver(
        self, link: Any, host: Any, environment: Environment, progress: Callable[[str], None]
    ) -> Json:
        python = environment.python
        if python:
            python = link.call("environments.pythons.describe", python=python)["executable"]
        return {"runtime": "native", "flavour": None, "image": None, "digest": None, "python": python}
