"""Where each runtime keeps images, behind one interface."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any, Iterable

from .. import runtimes
from ..files import remove_tree, write_atomically
from ..runtimes.containers import ContainerEngine, Docker
from ..tools import ToolFailed, output_of
from . import disk

LONGEST_S = 4 * 3600


def summarise(inspected: dict[str, Any]) -> dict[str, Any]:
    """What we need of `docker image inspect`. Engines differ in ids, but agree on layers and env."""
    return {
        "id": "sha256:" + inspected["Id"].rpartition(":")[2],
        "layers": inspected.get("RootFS", {}).get("Layers") or [],
        "env": (inspected.get("Config") or {}).get("Env") or [],
        "size": inspected.get("Size") or 0,
        "arch": inspected.get("Architecture"),
    }


def short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


class EngineStore:
    """Docker's or Podman's own storage."""

    def __init__(self, engine: ContainerEngine) -> None:
        self._engine = engine
        self._image = [engine.name, "image"]

    def inspect(self, reference: str) -> dict[str, Any] | None:
        try:
            return summarise(
                json.loads(output_of([*self._image, "inspect", "--", reference], timeout=120))[0]
            )
        except ToolFailed:
            return None

    def folder(self) -> str:
        return self._engine.storage_folder()

    def shared_layers(self, layers: list[str]) -> int | None:
        """How many of the lowest layers an archive may leave out; None if it must always be whole."""
        if isinstance(self._engine, Docker) and "containerd" in str(self._engine.info().get("DriverStatus")):
            return None
        ids = sorted(set(output_of([*self._image, "ls", "--quiet", "--no-trunc"], timeout=120).split()))
        try:
            images = json.loads(output_of([*self._image, "inspect", *ids], timeout=300)) if ids else []
        except ToolFailed:  # one was removed meanwhile
            return 0
        stacks = (summarise(image)["layers"] for image in images)
        alike = (n for stack in stacks for n in range(len(layers) + 1) if stack[:n] == layers[:n])
        return max(alike, default=0)

    def load(self, reference: str, archive: Iterable[bytes], image: dict[str, Any]) -> None:
        output_of([*self._image, "load", "--quiet"], LONGEST_S, feed=archive)

    def pull(self, reference: str) -> None:
        output_of([*self._image, "pull", "--quiet", "--", reference], LONGEST_S)

    def build(self, reference: str, context: Iterable[bytes]) -> None:
        output_of(
            [self._engine.name, "build", "--force-rm", "--tag", reference, "-"], LONGEST_S, feed=context
        )

    def remove(self, reference: str) -> None:
        output_of([*self._image, "rm", "--", reference], timeout=600)


class SifStore:
    """Apptainer's images are files: the user's own, or ours in images/, each with a description."""

    def inspect(self, reference: str) -> dict[str, Any] | None:
        own = Path(os.path.expanduser(reference))
        path = own if reference.endswith(".sif") and own.is_absolute() else self._path(reference)
        if not path.exists():
            return None
        status = path.stat()
        described = self._path(reference).with_suffix(".description")
        image = json.loads(described.read_text()) if described.exists() else {"layers": [], "env": []}
        return {
            "id": f"{status.st_size}-{status.st_mtime_ns}",
            **image,
            "size": status.st_size,
            "file": str(path),
        }

    def folder(self) -> str:
        return str(disk.folder("images"))

    def shared_layers(self, layers: list[str]) -> int | None:
        return None

    def load(self, reference: str, archive: Iterable[bytes], image: dict[str, Any]) -> None:
        with self._scratch() as scratch:
            with open(os.path.join(scratch, "image.tar"), "wb") as file:
                file.writelines(archive)
            self._convert(f"docker-archive:{file.name}", reference, scratch)
        write_atomically(str(self._path(reference).with_suffix(".description")), json.dumps(image).encode())

    def pull(self, reference: str) -> None:
        with self._scratch() as scratch:
            self._convert(reference if "://" in reference else f"docker://{reference}", reference, scratch)

    def build(self, reference: str, context: Iterable[bytes]) -> None:
        raise ToolFailed("Apptainer cannot build a Dockerfile")

    def remove(self, reference: str) -> None:
        for suffix in (".description", ".sif"):
            remove_tree(self._path(reference).with_suffix(suffix))

    def _path(self, reference: str) -> Path:
        return disk.folder("images", short_hash(reference) + ".sif")

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        os.makedirs(self.folder(), exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="orch-", suffix=".part", dir=self.folder())

    def _convert(self, source: str, reference: str, scratch: str) -> None:
        built = os.path.join(scratch, "image.sif")
        env = {"APPTAINER_TMPDIR": scratch, **os.environ, "APPTAINER_CACHEDIR": scratch}
        # An ordinary user mounts a SIF file through FUSE. Without that, the image is kept unpacked.
        unpacked = [] if os.access("/dev/fuse", os.W_OK) else ["--sandbox", "--fix-perms"]
        output_of(["apptainer", "--quiet", "build", *unpacked, built, source], LONGEST_S, env=env)
        self.remove(reference)
        os.replace(built, self._path(reference))


def store_of(runtime: str) -> EngineStore | SifStore:
    engine = runtimes.get(runtime)
    return EngineStore(engine) if isinstance(engine, ContainerEngine) else SifStore()
