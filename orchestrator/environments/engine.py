"""The controller's own Docker, through the SDK, and through its command line where BuildKit is needed."""

import contextlib
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ..agent.files import watched
from ..agent.protocol.install import DESCRIBE_PYTHON, BuildFeature, BuildProblem, Image, Python
from ..agent.runtimes.docker import Docker, uses_containerd_store
from ..agent.tools import ToolFailed
from ..errors import HostError
from ..records import Json
from .flavours import processor
from .sharing import Shared

if TYPE_CHECKING:
    import docker

_LONGEST_S = 4 * 3600


class Engine:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._connected: docker.DockerClient | None = None
        self._reports_packed_sizes = False
        self._command_line = Docker()

    def arch(self) -> str | None:
        """The daemon's processor family; None if the controller has no working Docker."""
        return self._shared.once("connect to Docker", self._connect)

    def close(self) -> None:
        if self._connected:
            self._connected.close()

    def inspect(self, reference: str) -> Image | None:
        with contextlib.suppress(HostError), self._client_to("inspect") as client:
            image = Image.from_docker(client.api.inspect_image(reference))
            return image.replace(size=self._unpacked_size(image))
        return None

    def can_pull(self, reference: str) -> bool:
        with contextlib.suppress(HostError), self._client_to("look up") as client:
            return bool(client.api.inspect_distribution(reference))
        return False

    def pull(self, reference: str) -> None:
        """Pulls an image unless the controller has it."""
        if not self.inspect(reference):
            with self._client_to(f"pull {reference}") as client:
                _follow(client.api.pull(reference, stream=True, decode=True))

    def push(self, reference: str, remote: str) -> None:
        with self._client_to(f"push {remote}") as client:
            repository, _, tag = remote.rpartition(":")
            client.api.tag(reference, repository, tag)
            _follow(client.api.push(repository, tag, stream=True, decode=True))

    def python_in(self, reference: str) -> Python:
        with self._client_to(f"start python3 in {reference}") as client:
            command = ["python3", "-c", DESCRIBE_PYTHON]
            name = f"orch-check-{uuid.uuid4().hex[:12]}"
            with watched("container", "docker", name):
                container = client.containers.create(
                    reference, entrypoint=command, name=name, network_mode="none"
                )
                try:
                    output = container.attach(stream=True, stderr=False)
                    container.start()
                    return Python.from_output(b"".join(output).decode(errors="replace"))
                finally:
                    container.remove(force=True)

    def build_problem(self, features: Sequence[BuildFeature]) -> BuildProblem | None:
        with self._client_to("name its builder"):
            return self._command_line.build_problem(features)

    def build(self, reference: str, context: Iterable[bytes], features: Sequence[BuildFeature] = ()) -> None:
        if problem := self.build_problem([feature for feature in features if not feature.is_guess]):
            raise HostError(f"{problem.cause}. On the controller, {problem.fix}")
        with self._client_to("build the image") as client:
            if self._command_line.uses_buildkit(features):  # the SDK has only the legacy builder
                self._command_line.build_image(reference, context, features)
                return
            options: Json = {"custom_context": True, "rm": True, "forcerm": True, "decode": True}
            _follow(client.api.build(fileobj=context, tag=reference, timeout=_LONGEST_S, **options))  # type: ignore[arg-type]

    def save(self, image_id: str) -> Iterator[bytes]:
        with self._client_to("export the image") as client:
            yield from client.api.get_image(image_id, chunk_size=1 << 20)

    def _unpacked_size(self, image: Image) -> int:
        if self._reports_packed_sizes:
            with contextlib.suppress(HostError), self._client_to("measure the image") as client:
                return sum(step["Size"] for step in client.api.history(image.id) or []) or image.size
        return image.size

    def _connect(self) -> str | None:
        import docker

        with contextlib.suppress(docker.errors.DockerException, OSError):
            self._connected = docker.from_env(timeout=10)
            info = self._connected.info()
            arch, self._reports_packed_sizes = processor(info["Architecture"]), uses_containerd_store(info)
            self._connected.api.timeout = _LONGEST_S
            return arch
        return None

    @contextlib.contextmanager
    def _client_to(self, what: str) -> Iterator["docker.DockerClient"]:
        """The client, with its errors turned into a HostError that says `what` could not be done."""
        import docker

        if not self.arch() or not self._connected:
            raise HostError(
                f"the controller has no working Docker to {what}. Start one, or use `delivery: build`"
            )
        try:
            yield self._connected
        except (docker.errors.DockerException, OSError, ValueError, ToolFailed) as error:
            cause = str(getattr(error, "explanation", None) or error).strip().rstrip(".")
            raise HostError(
                f"the controller's Docker could not {what} ({cause}). Fix that and run again"
            ) from None


def _follow(events: Iterable[Json]) -> None:
    """Reads the daemon's progress to its end, since a failure comes inside a successful response."""
    recent: deque[str] = deque(maxlen=3)
    for event in events:
        recent.extend(
            line.strip()
            for line in event.get("stream", "").splitlines()
            if line.strip()[:4] not in ("", "--->")
        )
        if "error" in event:
            raise ValueError(" / ".join([*recent, event["error"]]))
