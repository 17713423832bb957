"""The ways to start a workload on a host. A first probe and `orch --help` import this, so keep it light."""

from __future__ import annotations

import threading

from ..errors import AgentError, describe
from ..protocol.probe import RuntimeSurvey
from .apptainer import Apptainer
from .base import EngineDown, EngineHung, Launch, Runtime
from .docker import Docker
from .native import Native
from .podman import Podman

__all__ = ["ALL", "CHOICES", "EngineDown", "EngineHung", "Launch", "Runtime", "get", "survey"]

ALL: tuple[Runtime, ...] = (Docker(), Podman(), Apptainer(), Native())  # best first
CHOICES = ("auto", *(runtime.name for runtime in ALL))  # of `runtime:` and --runtime


def get(name: str) -> Runtime:
    for runtime in ALL:
        if runtime.name == name:
            return runtime
    raise AgentError(f"there is no runtime {name!r}. Use one of {', '.join(CHOICES[1:])}")


def survey() -> RuntimeSurvey:
    """Asks the installed runtimes, all at once."""
    missing = [runtime.name for runtime in ALL if not runtime.is_installed()]
    found: dict[str, str | None] = {
        runtime.name: f"not installed. Install {runtime.product}, or put it on PATH with `env:`"
        for runtime in ALL
    }

    def ask(runtime: Runtime) -> None:
        try:
            found[runtime.name] = runtime.problem()
        except Exception as error:
            found[runtime.name] = describe(error)

    threads = [threading.Thread(target=ask, args=[one]) for one in ALL if one.name not in missing]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    problems = {name: problem for name, problem in found.items() if problem}
    return RuntimeSurvey([name for name in found if name not in problems], problems, missing)
