"""Where the runtimes keep images, behind one interface."""

from __future__ import annotations

import json
import os
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Iterable

from ..files import remove_tree, write_atomically
from ..home import workdir
from ..protocol.install import Image, short_hash
from ..tools import ToolFailed, output_of
from .containers import ContainerEngine

_LONGEST_S = 4 * 3600


class ImageStore(ABC):
    """One runtime's images. A method that fails raises ToolFailed."""

    @abstractmethod
    def folder(self) -> str:
        """The folder that needs room for a new image."""

    @abstractmethod
    def inspect(self, reference: str) -> Image | None: ...

    @abstractmethod
    def load(self, reference: str, archive: Iterable[bytes], image: Image) -> None:
        """Takes in an archive as `docker save` writes it."""

    @abstractmethod
    def pull(self, reference: str) -> None: ...

    @abstractmethod
    def remove(self, reference: str) -> None: ...

    def shared_layers(self, layers: list[str]) -> int | None:
        """How many of the lowest layers an archive may leave out; None if it must always be whole."""
        return None

    def can_pull(self, reference: str) -> bool:
        """False if its registry is known not to answer."""
        return True

    def build(self, reference: str, context: Iterable[bytes]) -> None:
        """Only for a runtime that `builds_images`."""
        raise ToolFailed("it cannot build a Dockerfile")


class EngineStore(ImageStore):
    """The storage of an engine with Docker's command line."""

    def __init__(self, engine: ContainerEngine) -> None:
        self._engine = engine

    def folder(self) -> str:
        return self._engine.storage_folder()

    def inspect(self, reference: str) -> Image | None:
        try:
            return self._inspect_all([reference], timeout=120)[0]
        except ToolFailed:
            return None

    def load(self, reference: str, archive: Iterable[bytes], image: Image) -> None:
        self._run("image", "load", "--quiet", feed=archive)

    def pull(self, reference: str) -> None:
        self._run("image", "pull", "--quiet", "--", reference)

    def remove(self, reference: str) -> None:
        self._run("image", "rm", "--", reference, timeout=600)

    def shared_layers(self, layers: list[str]) -> int | None:
        if not self._engine.loads_partial_archives():
            return None
        ids = sorted(set(self._run("image", "ls", "--quiet", "--no-trunc", timeout=120).split()))
        try:
            images = self._inspect_all(ids, timeout=300) if ids else []
        except ToolFailed:  # one was removed meanwhile
            return 0
        alike = (n for image in images for n in range(len(layers) + 1) if image.layers[:n] == layers[:n])
        return max(alike, default=0)

    def can_pull(self, reference: str) -> bool:
        try:
            self._run("manifest", "inspect", reference, timeout=15)
        except ToolFailed:
            return False
        return True

    def build(self, reference: str, context: Iterable[bytes]) -> None:
        self._run("build", "--force-rm", "--tag", reference, "-", feed=context)

    def _inspect_all(self, references: list[str], timeout: float) -> list[Image]:
        listing = self._run("image", "inspect", "--", *references, timeout=timeout)
        return [Image.from_docker(inspected) for inspected in json.loads(listing)]

    def _run(self, *words: str, timeout: float = _LONGEST_S, feed: Iterable[bytes] | None = None) -> str:
        return output_of([self._engine.name, *words], timeout, feed=feed)


class SifStore(ImageStore):
    """Apptainer's images are files: the user's own, or ours in images/, each with a description."""

    def folder(self) -> str:
        return os.path.join(workdir(), "images")

    def inspect(self, reference: str) -> Image | None:
        own = Path(os.path.expanduser(reference))
        path = own if reference.endswith(".sif") and own.is_absolute() else self._path(reference)
        if not path.exists():
            return None
        status = path.stat()
        image = Image(f"{status.st_size}-{status.st_mtime_ns}")
        if (description := self._path(reference, ".description")).exists():
            image = Image.parse(json.loads(description.read_text()))
        return image.replace(size=status.st_size, file=str(path))

    def load(self, reference: str, archive: Iterable[bytes], image: Image) -> None:
        with self._scratch() as scratch:
            with open(os.path.join(scratch, "image.tar"), "wb") as file:
                file.writelines(archive)
            self._convert(f"docker-archive:{file.name}", reference, scratch)
        write_atomically(self._path(reference, ".description"), json.dumps(image.to_json()).encode())

    def pull(self, reference: str) -> None:
        with self._scratch() as scratch:
            self._convert(reference if "://" in reference else f"docker://{reference}", reference, scratch)

    def remove(self, reference: str) -> None:
        for suffix in (".description", ".sif"):
            remove_tree(self._path(reference, suffix))

    def _path(self, reference: str, suffix: str = ".sif") -> Path:
        return Path(self.folder(), short_hash(reference) + suffix)

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        os.makedirs(self.folder(), exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="orch-", suffix=".part", dir=self.folder())

    def _convert(self, source: str, reference: str, scratch: str) -> None:
        built = os.path.join(scratch, "image.sif")
        env = {"APPTAINER_TMPDIR": scratch, **os.environ, "APPTAINER_CACHEDIR": scratch}
        # An ordinary user mounts a SIF file through FUSE. Without that, the image is kept unpacked.
        unpacked = [] if os.access("/dev/fuse", os.W_OK) else ["--sandbox", "--fix-perms"]
        output_of(["apptainer", "--quiet", "build", *unpacked, built, source], _LONGEST_S, env=env)
        self.remove(reference)
        os.replace(built, self._path(reference))
