"""Deciding how an image gets to a host. Nothing here changes anything."""

from dataclasses import replace
from functools import cache, partial

from ..agent import runtimes
from ..agent.protocol.install import BuildFeature, Image
from ..errors import HostError
from ..inventory import Host
from ..remote.client import Agent
from ..text import file_size
from . import contexts, flavours
from .engine import Engine
from .environment import Environment, Route
from .sharing import Shared
from .shipping import Shipper


def base_of(host: Host) -> str:
    return host.base_image or flavours.table().base_image


def is_built_on(image: Image | None, base: Image | None) -> bool:
    """False if the image is absent, or the user has changed its base since."""
    return image is not None and (not base or image.layers[: len(base.layers)] == base.layers)


class RoutePlanner:
    def __init__(self, engine: Engine, shipper: Shipper, shared: Shared) -> None:
        self._engine, self._shipper, self._shared = engine, shipper, shared

    def plan(
        self, agent: Agent, host: Host, wanted: Environment, arch: str, last_resort: bool
    ) -> Environment:
        """`wanted` with its route. As the `last_resort`, a route is tried even if it looks hopeless."""
        assert wanted.image
        if wanted.is_built_by_orch:
            route, image, how = self._for_a_build(agent, host, wanted, arch, last_resort)
            what = f"flavour {wanted.flavour}" if wanted.recipe else "your Dockerfile"
        else:
            route, image, how = self._for_a_name(agent, host, wanted, arch)
            what = wanted.image
        how = "already there, 0 bytes to send" if route is Route.PRESENT else how
        return replace(wanted, image=image, route=route, summary=f"{wanted.runtime}, {what}: {how}")

    def _for_a_name(self, agent: Agent, host: Host, wanted: Environment, arch: str) -> tuple[Route, str, str]:
        """The route of an image that the user names. The controller's copy wins, so that all hosts agree."""
        name, runtime = str(wanted.image), wanted.runtime
        on_host = agent.inspect_image(runtime, name)
        own = self._engine.inspect(name) if host.delivery in ("auto", "ship") else None
        if own and flavours.processor(own.arch) == arch:
            if on_host and (on_host.layers, on_host.env) == (own.layers, own.env):
                return Route.PRESENT, name, ""
            copy = contexts.shipped_name(own)
            if agent.inspect_image(runtime, copy):
                return Route.PRESENT, copy, ""
            return Route.SHIP, name, f"ship {self._shipper.estimate(agent, runtime, own)}"
        if on_host:
            return Route.PRESENT, name, ""
        if name.endswith(".sif"):
            raise HostError(
                f"{name} is no file that {runtime} can run here. Give its full path, and use Apptainer"
            )
        if host.delivery != "ship":
            return Route.PULL, name, "pull on the host, 0 bytes to send"
        if problem := self._controller_problem(arch):
            raise HostError(f"cannot ship {name}: {problem}. Use `delivery: pull`")
        return Route.SHIP, name, "pull on the controller, then ship it"

    def _for_a_build(
        self, agent: Agent, host: Host, wanted: Environment, arch: str, last_resort: bool
    ) -> tuple[Route, str, str]:
        """The route of an image that orch builds, the name that it has on the host, and the reason."""
        name, runtime, base = str(wanted.image), wanted.runtime, base_of(host)
        on_host = cache(partial(agent.inspect_image, runtime))
        newest_base = None
        if wanted.recipe and host.base_image:
            ships = host.delivery in ("auto", "ship") and not self._controller_problem(arch)
            newest_base = (self._engine.inspect(base) if ships else None) or on_host(base)
        if is_built_on(on_host(name), newest_base):
            return Route.PRESENT, name, ""
        if host.delivery == "pull" or (host.delivery == "auto" and host.registry):
            if not host.registry:
                raise HostError(
                    "`delivery: pull` needs a `registry:`. Name one, and `orch image build --push`"
                )
            remote = contexts.in_registry(host.registry, name)
            return Route.PRESENT if on_host(remote) else Route.PULL, remote, f"pull {remote}, 0 bytes to send"

        # Only for our own base do we know that a registry which does not answer means no network.
        default_base = bool(wanted.recipe) and not host.base_image
        ship_problem = (
            "`delivery: build` is set" if host.delivery == "build" else self._controller_problem(arch)
        )
        own = None if ship_problem else self._engine.inspect(name)
        if own and is_built_on(own, newest_base):
            return Route.SHIP, name, f"ship {self._shipper.estimate(agent, runtime, own)}"
        build_problem = "`delivery: ship` is set" if host.delivery == "ship" else None
        if not runtimes.get(runtime).builds_images:
            build_problem = f"{runtime} cannot build it"
        if wanted.context and (features := wanted.context.features):
            ship_problem, build_problem = self._builder_problems(
                agent, runtime, features, ship_problem, build_problem
            )
        if not ship_problem and wanted.recipe and not self._engine.inspect(base):
            if on_host(base) and not build_problem:
                ship_problem = f"only the host has {base}"
            elif default_base and not (last_resort and build_problem) and not self._controller_can_pull(base):
                ship_problem = f"the controller cannot pull {base}"
        size = f"about {file_size(wanted.recipe.download_bytes * 1.5)}" if wanted.recipe else "its new layers"
        if not ship_problem:
            return Route.SHIP, name, f"build on the controller, then ship it, {size} to send"

        doubtful = not build_problem and default_base and not last_resort and not on_host(base)
        if doubtful and not agent.can_pull(runtime, base):
            build_problem = f"the host cannot pull {base}"
        if build_problem:
            raise HostError(
                f"no way to get the image there: {ship_problem}, and {build_problem}. "
                "Run Docker on the controller, or set `base_image:` or `registry:`"
            )
        return Route.BUILD, name, f"build on the host, since {ship_problem}"

    def _builder_problems(
        self,
        agent: Agent,
        runtime: str,
        features: list[BuildFeature],
        ship_problem: str | None,
        build_problem: str | None,
    ) -> tuple[str | None, str | None]:
        """Why the controller and the host cannot build a Dockerfile, given the problems known so far."""
        controller, host, fixes = ship_problem, build_problem, []
        if not controller and (unfit := self._engine.build_problem(features)):
            controller = f"on the controller {unfit.cause}"
            fixes.append(f"On the controller, {unfit.fix}")
        if controller and not host and (unfit := agent.build_problem(runtime, features)):
            host = f"on the host {unfit.cause}"
            fixes.append(f"On the host, {unfit.fix}")
        if not (fixes and host):
            return controller, host
        certain = [feature for feature in features if not feature.is_guess]
        if certain != features:
            return self._builder_problems(agent, runtime, certain, ship_problem, build_problem)
        raise HostError(f"cannot build the image: {controller}; {host}. {'. '.join(fixes)}")

    def _controller_problem(self, arch: str) -> str | None:
        if not self._engine.arch():
            return "the controller has no working Docker"
        return None if self._engine.arch() == arch else f"the controller is {self._engine.arch()}, not {arch}"

    def _controller_can_pull(self, base: str) -> bool:
        return self._shared.once(("can pull", base), lambda: self._engine.can_pull(base))
