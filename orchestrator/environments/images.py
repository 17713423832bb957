"""Getting an image onto a host by the route that was planned."""

from ..agent.install import unpack
from ..agent.protocol.environment import Installed
from ..agent.protocol.install import Image
from ..errors import HostError
from ..inventory import Host
from ..remote.client import Agent
from . import contexts
from .engine import Engine
from .environment import Environment, Progress, Route
from .flavours import processor
from .image_routes import base_of, is_built_on
from .sharing import Meter, Shared
from .shipping import Shipper
from .wheelhouse import Wheelhouse


class Images:
    def __init__(self, engine: Engine, shipper: Shipper, wheelhouse: Wheelhouse, shared: Shared) -> None:
        self._engine, self._shipper, self._wheelhouse, self._shared = engine, shipper, wheelhouse, shared

    def deliver(self, agent: Agent, host: Host, environment: Environment, progress: Progress) -> Installed:
        name, sent = str(environment.image), 0
        if environment.route is Route.SHIP:
            name, sent = self._ship(agent, host, environment, progress)
        elif environment.route is Route.BUILD:
            sent = self._build_on_host(agent, host, environment, progress)
        elif environment.route is Route.PULL:
            name, sent = self._pull(agent, host, environment, progress)
        ready = agent.prepare_image(environment.runtime, name, environment.needs_python)
        source = None if environment.is_built_by_orch else environment.image  # a shipped copy has our name
        return ready.replace(source=source, bytes_sent=sent)

    def on_controller(self, host: Host, environment: Environment, progress: Progress) -> Image:
        """Builds or pulls an image on the controller, once for all hosts."""
        name = str(environment.image)

        def make() -> Image:
            base = self._engine.inspect(host.base_image) if host.base_image and environment.recipe else None
            if not is_built_on(self._engine.inspect(name), base):
                self._make_on_controller(host, environment, progress)
            image = self._engine.inspect(name)
            if not image:
                raise HostError(f"{name} has vanished from the controller's Docker. Run again")
            return image

        return self._shared.once(("image", name), make)

    def push(self, name: str, remote: str) -> None:
        self._shared.once(("push", remote), lambda: self._engine.push(name, remote))

    def _make_on_controller(self, host: Host, environment: Environment, progress: Progress) -> None:
        name, recipe, base = str(environment.image), environment.recipe, base_of(host)
        if environment.context:
            progress("building your Dockerfile on the controller")
            self._engine.build(name, contexts.archive(environment.context))
        elif recipe:
            progress(f"looking at {base}")
            self._engine.pull(base)
            python = self._engine.python_in(base)
            layers = self._wheelhouse.fetch(contexts.our_wheels(recipe, base, python), host.wheels, progress)
            paths = [[self._wheelhouse.folder / wheel for wheel in layer] for layer in layers]
            dockerfile = contexts.our_dockerfile(recipe, base, python, len(layers))
            progress(f"building {name} on the controller")
            self._engine.build(name, unpack.image_context(dockerfile, paths, python.site_packages))
        else:
            progress(f"pulling {name} on the controller")
            self._engine.pull(name)

    def _ship(
        self, agent: Agent, host: Host, environment: Environment, progress: Progress
    ) -> tuple[str, int]:
        image = self.on_controller(host, environment, progress)
        name = str(environment.image) if environment.is_built_by_orch else contexts.shipped_name(image)
        there = agent.inspect_image(environment.runtime, name)
        if there and there.layers == image.layers:  # as on a local host, which shares the controller's Docker
            agent.mark_image_ours(environment.runtime, name)
            return name, 0
        return name, self._shipper.ship(agent, environment.runtime, name, image, progress)

    def _pull(
        self, agent: Agent, host: Host, environment: Environment, progress: Progress
    ) -> tuple[str, int]:
        progress(f"pulling {environment.image}")
        try:
            agent.pull_image(environment.runtime, str(environment.image))
        except HostError as error:
            if environment.is_built_by_orch:
                raise HostError(f"{error}. `orch image build --push` puts it into the registry") from None
            if host.delivery != "auto" or not self._engine.arch():
                raise
            # The host may have no internet.
            try:
                image = self.on_controller(host, environment, progress)
            except HostError:
                raise error from None
            if processor(image.arch) != processor(agent.own_python().arch):
                raise
            return self._ship(agent, host, environment, progress)
        return str(environment.image), 0

    def _build_on_host(self, agent: Agent, host: Host, environment: Environment, progress: Progress) -> int:
        runtime, name = environment.runtime, str(environment.image)
        recipe, base = environment.recipe, base_of(host)
        if environment.context:
            progress("building your Dockerfile on the host")
            meter = Meter("files", 0, progress)
            agent.build_image(meter.count(contexts.archive(environment.context)), runtime, name)
            return meter.sent
        assert recipe
        progress(f"looking at {base}")
        agent.pull_image(runtime, base)
        python = agent.python_in_image(runtime, base)
        request = contexts.our_wheels(recipe, base, python)
        layers, sent = self._wheelhouse.bring(agent, host, request, None, progress)
        progress(f"building {name} on the host")
        dockerfile = contexts.our_dockerfile(recipe, base, python, len(layers))
        agent.build_image_from_wheels(runtime, name, dockerfile, layers, python.site_packages)
        return sent
