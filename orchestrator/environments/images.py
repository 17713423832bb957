"""Getting an image onto a host by the route that was planned."""

from functools import partial

from ..agent.install import unpack
from ..agent.protocol.environment import Installed
from ..agent.protocol.install import Image, Python
from ..errors import HostError
from ..inventory import Host
from . import contexts
from .engine import Engine
from .environment import Environment, Route
from .flavours import processor
from .image_routes import base_of, is_built_on
from .leases import Delivery
from .sharing import Meter, Shared
from .shipping import Shipper
from .waiting import Waiter
from .wheelhouse import Wheelhouse


class Images:
    def __init__(self, engine: Engine, shipper: Shipper, wheelhouse: Wheelhouse, shared: Shared) -> None:
        self._engine, self._shipper, self._wheelhouse, self._shared = engine, shipper, wheelhouse, shared

    def deliver(self, to: Delivery, environment: Environment) -> Installed:
        name, sent = str(environment.image), 0
        if environment.route is Route.SHIP:
            name, sent = self._ship(to, environment)
        elif environment.route is Route.BUILD:
            sent = self._build_on_host(to, environment)
        elif environment.route is Route.PULL:
            name, sent = self._pull(to, environment)
        prepare = partial(to.agent.prepare_image, environment.runtime, name, environment.needs_python)
        if not (ready := prepare(examine=False)):
            with to.working(f"looking at {name}"):
                ready = prepare(examine=True)
        if not ready:
            raise HostError(f"the host did not describe {name}. Run again")
        source = None if environment.is_built_by_orch else environment.image  # a shipped copy has our name
        return ready.replace(source=source, bytes_sent=sent)

    def on_controller(self, host: Host, environment: Environment, waiter: Waiter) -> Image:
        """Builds or pulls an image on the controller, once for all hosts."""
        name = str(environment.image)

        def is_there() -> bool:
            base = self._engine.inspect(host.base_image) if host.base_image and environment.recipe else None
            return is_built_on(self._engine.inspect(name), base)

        if not self._shared.once(("had image", name), is_there):
            self._make_on_controller(host, environment, waiter)
        image = self._shared.once(("image", name), lambda: self._engine.inspect(name))
        if not image:
            raise HostError(f"{name} has vanished from the controller's Docker. Run again")
        return image

    def push(self, name: str, remote: str, waiter: Waiter) -> None:
        self._shared.heavy_once(("push", remote), lambda: self._engine.push(name, remote), waiter)

    def _make_on_controller(self, host: Host, environment: Environment, waiter: Waiter) -> None:
        name, recipe, base = str(environment.image), environment.recipe, base_of(host)

        def look_at_base() -> Python:
            waiter.say(f"looking at {base}")
            self._engine.pull(base)
            return self._engine.python_in(base)

        if environment.context:
            what = "building your Dockerfile"
            make = partial(
                self._engine.build, name, contexts.archive(environment.context), environment.context.features
            )
        elif recipe:
            python = self._shared.heavy_once(("python in", base), look_at_base, waiter)
            # Apart from the build that all hosts share, so that a bad `wheels:` fails only its own.
            layers = self._wheelhouse.fetch(contexts.our_wheels(recipe, base, python), host.wheels, waiter)
            paths = [[self._wheelhouse.folder / wheel for wheel in layer] for layer in layers]
            dockerfile = contexts.our_dockerfile(recipe, base, python, len(layers))
            what = f"building {name}"
            make = partial(
                self._engine.build, name, unpack.image_context(dockerfile, paths, python.site_packages)
            )
        else:
            what, make = f"pulling {name}", partial(self._engine.pull, name)

        def work() -> None:
            waiter.say(f"{what} on the controller")
            make()

        self._shared.heavy_once(("make image", name), work, waiter)

    def _ship(self, to: Delivery, environment: Environment) -> tuple[str, int]:
        image = self.on_controller(to.host, environment, to.waiter)
        name = str(environment.image) if environment.is_built_by_orch else contexts.shipped_name(image)
        there = to.agent.inspect_image(environment.runtime, name)
        if there and there.layers == image.layers:  # as on a local host, which shares the controller's Docker
            to.agent.mark_image_ours(environment.runtime, name)
            return name, 0
        return name, self._shipper.ship(to, environment.runtime, name, image)

    def _pull(self, to: Delivery, environment: Environment) -> tuple[str, int]:
        try:
            with to.working(f"pulling {environment.image}"):
                to.agent.pull_image(environment.runtime, str(environment.image))
        except HostError as error:
            if environment.is_built_by_orch:
                raise HostError(f"{error}. `orch image build --push` puts it into the registry") from None
            if to.host.delivery != "auto" or not self._engine.arch():
                raise
            # The host may have no internet.
            try:
                image = self.on_controller(to.host, environment, to.waiter)
            except HostError:
                raise error from None
            if processor(image.arch) != processor(to.agent.own_python().arch):
                raise
            return self._ship(to, environment)
        return str(environment.image), 0

    def _build_on_host(self, to: Delivery, environment: Environment) -> int:
        agent, runtime, name = to.agent, environment.runtime, str(environment.image)
        recipe, base = environment.recipe, base_of(to.host)
        if environment.context:
            meter = Meter("files", 0, to.say)
            with to.sending("building your Dockerfile on the host") as carry:
                archive = carry(meter.count(contexts.archive(environment.context)))
                agent.build_image(archive, runtime, name, environment.context.features)
            return meter.sent
        assert recipe
        with to.working(f"looking at {base}"):
            agent.pull_image(runtime, base)
            python = agent.python_in_image(runtime, base)
        layers, sent = self._wheelhouse.bring(to, contexts.our_wheels(recipe, base, python), None)
        dockerfile = contexts.our_dockerfile(recipe, base, python, len(layers))
        with to.working(f"building {name} on the host"):
            agent.build_image_from_wheels(runtime, name, dockerfile, layers, python.site_packages)
        return sent
