"""Getting an image onto a host by the route that was planned."""

from typing import TYPE_CHECKING

from ..agent.install import unpack
from ..errors import HostError
from ..inventory import Host
from ..records import Json
from . import contexts
from .engine import Engine
from .environment import Environment, Progress, Route
from .flavours import processor
from .image_routes import base_of, is_built_on
from .sharing import Meter, Shared
from .shipping import Shipper
from .wheelhouse import Wheelhouse

if TYPE_CHECKING:
    from ..remote.link import Link


class Images:
    def __init__(self, engine: Engine, shipper: Shipper, wheelhouse: Wheelhouse, shared: Shared) -> None:
        self._engine, self._shipper, self._wheelhouse, self._shared = engine, shipper, wheelhouse, shared

    def deliver(self, link: "Link", host: Host, environment: Environment, progress: Progress) -> Json:
        name, sent = str(environment.image), 0
        if environment.route is Route.SHIP:
            name, sent = self._ship(link, host, environment, progress)
        elif environment.route is Route.BUILD:
            sent = self._build_on_host(link, host, environment, progress)
        elif environment.route is Route.PULL:
            name, sent = self._pull(link, host, environment, progress)
        ready = link.call(
            "install.images.ready",
            runtime=environment.runtime,
            reference=name,
            needs_python=environment.needs_python,
        )
        if not environment.recipe and not environment.context:
            ready["source"] = environment.image  # a shipped copy has a name of ours
        return {**ready, "bytes_sent": sent}

    def on_controller(self, host: Host, environment: Environment, progress: Progress) -> Json:
        """Builds or pulls the image there, once for all hosts."""
        name = str(environment.image)

        def make() -> Json:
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
            layers = self._wheelhouse.fetch(contexts.our_order(recipe, base, python), host.wheels, progress)
            paths = [[self._wheelhouse.folder / wheel for wheel in layer] for layer in layers]
            dockerfile = contexts.our_dockerfile(recipe, base, python, len(layers))
            progress(f"building {name} on the controller")
            self._engine.build(
                name, unpack.image_context(dockerfile, paths, unpack.site_packages(python["version"]))
            )
        else:
            progress(f"pulling {name} on the controller")
            self._engine.pull(name)

    def _ship(
        self, link: "Link", host: Host, environment: Environment, progress: Progress
    ) -> tuple[str, int]:
        image = self.on_controller(host, environment, progress)
        built = environment.recipe or environment.context
        name = str(environment.image) if built else contexts.shipped_name(image)
        there = link.call("install.images.look", runtime=environment.runtime, references=[name])["images"][
            name
        ]
        if (
            there and there["layers"] == image["layers"]
        ):  # such as a local host, whose Docker is the controller's
            link.call("install.images.note_ours", runtime=environment.runtime, reference=name)
            return name, 0
        return name, self._shipper.ship(link, environment.runtime, name, image, progress)

    def _pull(
        self, link: "Link", host: Host, environment: Environment, progress: Progress
    ) -> tuple[str, int]:
        progress(f"pulling {environment.image}")
        try:
            link.call("install.images.pull", runtime=environment.runtime, reference=environment.image)
        except HostError as error:
            if environment.recipe or environment.context:
                raise HostError(f"{error}. `orch image build --push` puts it into the registry") from None
            if host.delivery != "auto" or not self._engine.arch():
                raise
            # The host may have no internet.
            try:
                image = self.on_controller(host, environment, progress)
            except HostError:
                raise error from None
            if processor(image["arch"]) != processor(link.call("install.pythons.own")["arch"]):
                raise
            return self._ship(link, host, environment, progress)
        return str(environment.image), 0

    def _build_on_host(self, link: "Link", host: Host, environment: Environment, progress: Progress) -> int:
        runtime, name, recipe, base = (
            environment.runtime,
            environment.image,
            environment.recipe,
            base_of(host),
        )
        if environment.context:
            progress("building your Dockerfile on the host")
            meter = Meter("files", 0, progress)
            body = meter.count(contexts.archive(environment.context))
            link.call("install.images.build", body=body, runtime=runtime, reference=name)
            return meter.sent
        assert recipe
        progress(f"looking at {base}")
        link.call("install.images.pull", runtime=runtime, reference=base)
        python = link.call("install.images.python_in", runtime=runtime, reference=base)
        order = contexts.our_order(recipe, base, python)
        layers, sent = self._wheelhouse.bring(link, host, order, None, progress, ship=False)
        progress(f"building {name} on the host")
        link.call(
            "install.images.build_from_wheels",
            runtime=runtime,
            reference=name,
            dockerfile=contexts.our_dockerfile(recipe, base, python, len(layers)),
            layers=layers,
            site=unpack.site_packages(python["version"]),
        )
        return sent
