"""Chooses a runtime and an environment for a workload on a host, then makes it ready."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from ..agent.protocol.environment import Installed
from ..errors import HostError
from ..inventory import Host, Workload
from ..records import Json
from ..remote.client import Agent
from . import contexts, flavours, virtualenvs
from .engine import Engine
from .environment import Environment, Progress
from .image_routes import RoutePlanner, base_of
from .images import Images
from .layers import LayerCache
from .recipe import Recipe
from .sharing import Shared
from .shipping import Shipper
from .wheelhouse import Wheelhouse

RUNTIMES = ("docker", "podman", "apptainer", "native")
# Of a host's `env:`, these describe the host or steer its runtime, and stay out of containers.
HOST_ONLY = (
    "PATH",
    "HOME",
    "TMPDIR",
    "LD_",
    "PYTHONHOME",
    "DOCKER_",
    "CONTAINER",
    "APPTAINER",
    "XDG_",
    "ORCH_",
)


class Provisioner:
    """One per run. The hosts' threads may all use it at once."""

    def __init__(self, cache_dir: Path) -> None:
        shared = Shared()
        self.engine = Engine()
        self.shipper = Shipper(LayerCache(cache_dir / "layers", self.engine, shared), shared)
        self._wheelhouse = Wheelhouse(cache_dir / "wheels", shared)
        self._routes = RoutePlanner(self.engine, self.shipper, shared)
        self.images = Images(self.engine, self.shipper, self._wheelhouse, shared)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.engine.close()

    def describe(
        self,
        agent: Agent,
        host: Host,
        probe: Json,
        workload: Workload,
        gpus: list[Json],
        runtime: str | None = None,
        system_packages: tuple[str, ...] = (),
    ) -> Environment:
        """Decides without changing anything. `runtime` is --runtime; `system_packages` are Debian's."""
        own_image = workload.image or workload.dockerfile
        if not own_image and workload.requirements is None:
            return Environment("native", summary="native, the host as it is")
        asked = runtime or host.runtime
        if host.python and not own_image and (asked == "native" or (asked == "auto" and not host.image)):
            return Environment("native", python=host.python, summary=f"native, the host's own {host.python}")
        arch = flavours.processor(probe["system"]["arch"])
        torch_optional = not gpus and workload.builtin and workload.name in flavours.table().without_torch
        recipe = None
        if not own_image and (not host.image or asked == "native"):
            system = "Darwin" if probe["system"]["os"] == "macOS" else "Linux"
            try:
                flavour = flavours.choose(arch, gpus, system, host.env)
            except HostError:
                if not torch_optional:
                    raise
                recipe = replace(Recipe.without_torch(), system_packages=system_packages)
            else:
                recipe = Recipe.of(flavour, workload.requirements or (), system_packages)

        def plan(name: str, last_resort: bool) -> Environment:
            if name == "native":
                if not recipe:
                    raise HostError("it cannot run an image. Use Docker, Podman or Apptainer")
                packages_only = replace(recipe, system_packages=())
                return virtualenvs.plan(
                    agent, host, packages_only, self._wheelhouse, torch_optional=torch_optional
                )
            if host.slurm and name != "apptainer":
                raise HostError("Slurm's nodes do not see the login node's images. Use native or apptainer")
            if name not in probe["runtimes"]:
                raise HostError(probe["runtime_problems"].get(name) or "not working. See `orch probe`")
            wanted = wanted_image(name, host, workload, recipe, arch)
            vendor = gpus[0]["vendor"] if gpus else None
            return self._routes.plan(agent, host, wanted, arch, vendor, last_resort=last_resort)

        names = [name for name in RUNTIMES if recipe or name != "native"] if asked == "auto" else [asked]
        return _first_that_works(plan, names)

    def deliver(self, agent: Agent, host: Host, environment: Environment, progress: Progress) -> Installed:
        """Makes it ready. Under `auto` the result's runtime may be a later one than was planned."""
        try:
            made = self._make_ready(agent, host, environment, progress)
        except HostError as error:
            if not environment.fallback:
                raise
            try:
                following = environment.fallback()
            except HostError:
                raise error from None
            progress(f"passing over {environment.runtime} for {following.runtime}: {error}")
            try:
                ready = self.deliver(agent, host, following, progress)
            except HostError as later:
                raise later if str(later) in str(error) else HostError(f"{error}; then {later}") from None
            return ready.replace(passed_over={environment.runtime: str(error), **ready.passed_over})
        return Installed(environment.runtime, environment.flavour, **made)

    def _make_ready(self, agent: Agent, host: Host, environment: Environment, progress: Progress) -> Json:
        if environment.image:
            names = [name for name in host.env if not name.startswith(HOST_ONLY)]
            return {**self.images.deliver(agent, host, environment, progress), "host_env": names}
        if environment.recipe:
            return virtualenvs.deliver(agent, host, environment, self._wheelhouse, progress)
        if environment.python:
            return {"python": agent.describe_python(python=environment.python)["executable"]}
        return {}


def wanted_image(
    runtime: str, host: Host, workload: Workload, recipe: Recipe | None, arch: str
) -> Environment:
    """The image that a workload needs, before any thought of how it gets there."""
    if recipe:
        return Environment(
            runtime, recipe, image=contexts.our_name(recipe, base_of(host), arch), needs_python=True
        )
    if workload.dockerfile:
        context = contexts.users_context(workload)
        return Environment(runtime, image=contexts.built_name(context, arch), context=context)
    return Environment(runtime, image=workload.image or host.image, needs_python=not workload.image)


def _first_that_works(plan: Callable[[str, bool], Environment], names: list[str]) -> Environment:
    refused: dict[str, str] = {}
    for position, name in enumerate(names):
        rest = names[position + 1 :]
        try:
            environment = plan(name, not rest)
        except HostError as error:
            refused[name] = str(error)
            continue
        causes = "; ".join(f"{other}: {reason.split('. ')[0]}" for other, reason in refused.items())
        return replace(
            environment,
            summary=environment.summary + (f" (passed over {causes})" if causes else ""),
            fallback=partial(_first_that_works, plan, rest) if rest else None,
        )
    # That a runtime is not installed matters only if nothing else went wrong.
    telling = {name: reason for name, reason in refused.items() if not reason.startswith("not installed")}
    raise HostError("; ".join(f"{name}: {reason}" for name, reason in (telling or refused).items()))
