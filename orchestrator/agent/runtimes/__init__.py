"""The ways to start a workload on this host, behind one interface."""

from __future__ import annotations

from ..errors import AgentError
from .apptainer import Apptainer
from .base import Launch, Runtime
from .containers import Docker, Podman
from .native import Native

__all__ = ["CHOICES", "Launch", "Runtime", "get", "survey"]

_BEST_FIRST = {runtime.name: runtime for runtime in (Docker(), Podman(), Apptainer(), Native())}
CHOICES = ("auto", *_BEST_FIRST)  # of `runtime:` and --runtime


def get(name: str) -> Runtime:
    if name not in _BEST_FIRST:
        raise AgentError(f"there is no runtime {name!r}. Use one of {', '.join(_BEST_FIRST)}")
    return _BEST_FIRST[name]


def survey() -> tuple[list[str], dict[str, str]]:
    """The runtimes that work here, best first, and what is wrong with each of the others."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(_BEST_FIRST)) as pool:
        found = dict(zip(_BEST_FIRST, pool.map(lambda runtime: runtime.problem(), _BEST_FIRST.values())))
    return [name for name in found if not found[name]], {name: why for name, why in found.items() if why}
