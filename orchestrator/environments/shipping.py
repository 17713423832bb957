"""Sending an image to a host: only the layers that it lacks, compressed and streamed."""

from collections.abc import Iterator

from ..agent.files import file_chunks
from ..agent.install.loading import part_header
from ..errors import HostError
from ..records import Json
from ..remote.client import Agent
from ..text import size_text
from .environment import Progress
from .layers import LayerCache
from .sharing import Meter, Shared


class Shipper:
    def __init__(self, cache: LayerCache, shared: Shared) -> None:
        self._cache, self._shared = cache, shared

    def estimate(self, agent: Agent, runtime: str, image: Json) -> str:
        layers = agent.wanted_layers(runtime=runtime, layers=image["layers"])["layers"]
        cached = [layer for layer in map(self._cache.cached, layers) if layer]
        if len(cached) == len(layers):
            size = size_text(sum(layer.path.stat().st_size for layer in cached))
        else:
            size = f"at most {size_text(self._unpacked_size(image, layers))}"
        return f"{len(layers)} of {len(image['layers'])} layers, {size} to send"

    def ship(self, agent: Agent, runtime: str, reference: str, image: Json, progress: Progress) -> int:
        """Returns the bytes sent. `image` is the controller's, and the host will call it `reference`."""
        wanted = agent.wanted_layers(runtime=runtime, layers=image["layers"])
        size = self._unpacked_size(image, wanted["layers"])
        agent.require_image_space(
            runtime=runtime,
            size=image["size"] if wanted["keep"] else size,
        )
        meter = Meter("the image", size // 3, progress)
        with self._shared.uplink:
            progress(f"shipping {len(wanted['layers'])} of the image's {len(image['layers'])} layers")
            refusal = self._send(agent, runtime, reference, image, wanted, meter)
            everything = list(dict.fromkeys(image["layers"]))
            damaged = bool(refusal and refusal.startswith("a layer is"))
            if damaged:
                self._cache.forget(everything)
            if damaged or (refusal and wanted["layers"] != everything):
                progress(f"{runtime} did not take that ({refusal}); shipping the whole image")
                refusal = self._send(
                    agent, runtime, reference, image, {**wanted, "layers": everything}, meter
                )
        if refusal:
            raise HostError(
                f"{runtime} could not load the image ({refusal}). Check its disk, or set `delivery: build`"
            )
        return meter.sent

    def _send(
        self, agent: Agent, runtime: str, reference: str, image: Json, wanted: Json, meter: Meter
    ) -> str | None:
        failures: list[HostError] = []

        def parts() -> Iterator[bytes]:
            try:
                for layer in self._cache.layers(image, wanted["layers"], wanted["codec"]):
                    yield part_header(layer=layer.digest, size=layer.size, stored=layer.path.stat().st_size)
                    yield from file_chunks(layer.path)
                config = self._cache.config(image)
                yield part_header(stored=len(config)) + config
            except HostError as error:  # raised from here, it would cost the link
                failures.append(error)

        arguments = {
            "runtime": runtime,
            "reference": reference,
            "codec": wanted["codec"],
            "keep": wanted["keep"],
        }
        try:
            return agent.load_image(meter.count(parts()), image=image, **arguments)
        except HostError as error:
            raise (failures[0] if failures else error) from None

    def _unpacked_size(self, image: Json, layers: list[str]) -> int:
        """An upper bound where the cache does not know every layer."""
        known = {layer.digest: layer.size for layer in map(self._cache.cached, image["layers"]) if layer}
        if known.keys() >= set(layers):
            return sum(known[digest] for digest in layers)
        others = sum(size for digest, size in known.items() if digest not in layers)
        return max(image["size"] - others, image["size"] // 100)
