"""Sending an image to a host: only the layers that it lacks, compressed and streamed."""

from collections.abc import Iterator

from ..agent.files import file_chunks
from ..agent.protocol.install import Image, LoadFailure, PartHeader, Shipment
from ..errors import HostError
from ..remote.client import Agent
from ..text import file_size
from .layers import LayerCache
from .leases import Delivery
from .sharing import Meter


class Shipper:
    def __init__(self, cache: LayerCache) -> None:
        self._cache = cache

    def estimate(self, agent: Agent, runtime: str, image: Image) -> str:
        layers = agent.lacking_layers(runtime, image.layers).layers
        cached = [layer for layer in map(self._cache.cached, layers) if layer]
        if len(cached) == len(layers):
            size = file_size(sum(layer.path.stat().st_size for layer in cached))
        else:
            size = f"at most {file_size(self._unpacked_size(image, layers))}"
        return f"{len(layers)} of {len(image.layers)} layers, {size} to send"

    def ship(self, to: Delivery, runtime: str, reference: str, image: Image) -> int:
        """Returns the bytes sent. `image` is the controller's, and the host will call it `reference`."""
        lacking = to.agent.lacking_layers(runtime, image.layers)
        whole = lacking.replace(layers=list(dict.fromkeys(image.layers)))
        size = self._unpacked_size(image, lacking.layers)
        loaded = whole if lacking.keep else lacking
        to.agent.require_image_space(runtime, self._unpacked_size(image, loaded.layers))
        meter = Meter("the image", size // 3, to.say)
        failure = self._send(to, runtime, reference, image, lacking, meter)
        if failure and (failure.damaged or lacking != whole):
            failure = self._send(to, runtime, reference, image, whole, meter, failure)
        if failure:
            raise HostError(
                f"{runtime} could not load the image ({failure.message}). "
                "Check its disk, or set `delivery: build`"
            )
        return meter.sent

    def _send(
        self,
        to: Delivery,
        runtime: str,
        reference: str,
        image: Image,
        shipment: Shipment,
        meter: Meter,
        earlier: LoadFailure | None = None,
    ) -> LoadFailure | None:
        errors: list[HostError] = []
        what = f"shipping {len(shipment.layers)} of the image's {len(image.layers)} layers"
        if earlier:
            what = f"{runtime} did not take that ({earlier.message}); shipping the whole image"

        def parts() -> Iterator[bytes]:
            try:
                if earlier and earlier.damaged:
                    self._cache.forget_damaged(shipment.layers)
                for layer in self._cache.layers(image, shipment.layers, shipment.codec):
                    yield PartHeader(layer.path.stat().st_size, layer.digest, layer.size).line()
                    yield from file_chunks(layer.path)
                config = self._cache.config(image)
                yield PartHeader(len(config)).line() + config
            except HostError as error:  # raised from here, it would close the link
                errors.append(error)

        try:
            with to.sending(what) as carry:
                return to.agent.load_image(carry(meter.count(parts())), runtime, reference, image, shipment)
        except HostError as error:
            raise (errors[0] if errors else error) from None

    def _unpacked_size(self, image: Image, layers: list[str]) -> int:
        """The size of these layers; an upper bound where the cache does not know them all."""
        known = {layer.digest: layer.size for layer in map(self._cache.cached, image.layers) if layer}
        if known.keys() >= set(layers):
            return sum(known[digest] for digest in layers)
        others = sum(size for digest, size in known.items() if digest not in layers)
        return max(image.size - others, image.size // 100)
