"""Looking at, pulling and building images on this host, and noting which of them are ours."""

from __future__ import annotations

import hashlib
import json
import uuid
from pathlib import Path
from typing import IO, Any, Iterable

from .. import runtimes
from ..errors import AgentError
from ..files import chunks, file_chunks, write_atomically
from ..tools import ToolFailed, output_of
from . import disk, pythons, unpack
from .stores import short_hash, store_of

NOTES = "*-" + "[0-9a-f]" * 12 + ".note"


def look(runtime: str, references: list[str], vendor: str | None = None) -> dict[str, Any]:
    store = store_of(runtime)
    return {
        "images": {reference: store.inspect(reference) for reference in references},
        "gpu_problem": runtimes.get(runtime).gpu_problem(vendor) if vendor else None,
    }


def can_pull(runtime: str, reference: str) -> bool:
    try:
        output_of([runtime, "manifest", "inspect", reference], timeout=15)
    except ToolFailed:
        return False
    return True


def pull(runtime: str, reference: str) -> None:
    """Unless it is here already."""
    store = store_of(runtime)
    if not store.inspect(reference):
        try:
            store.pull(reference)
        except ToolFailed as error:
            raise AgentError(
                f"{runtime} cannot pull {reference} ({error}). Check the name and the login on the host, "
                "or get the image onto the controller, which then ships it"
            ) from None
        note_ours(runtime, reference)


def build(body: IO[bytes], runtime: str, reference: str) -> None:
    """From a build context that the controller sends."""
    _build(runtime, reference, chunks(body))


def build_from_wheels(
    runtime: str, reference: str, dockerfile: str, layers: list[list[str]], site: str
) -> None:
    paths = [[disk.folder("wheels", name) for name in layer] for layer in layers]
    size = sum(unpack.unpacked_size(path) for layer in paths for path in layer)
    disk.require_space(store_of(runtime).folder(), 2 * size)  # the context, then the layers
    _build(runtime, reference, unpack.image_context(dockerfile, paths, site))


def _build(runtime: str, reference: str, context: Iterable[bytes]) -> None:
    try:
        store_of(runtime).build(reference, context)
    except ToolFailed as error:
        raise AgentError(f"{runtime} could not build the image ({error}). Fix that step") from None
    note_ours(runtime, reference)


def python_in(runtime: str, reference: str) -> dict[str, Any]:
    """Starts a container as a trial would, so this also proves that the runtime works."""
    image = _require(runtime, reference)
    engine = runtimes.get(runtime)
    for python in ("python", "python3"):
        name = f"orch-check-{uuid.uuid4().hex[:12]}"
        environment = {"image": image.get("file", reference)}
        argv, env = engine.command(
            runtimes.Launch(name, [python, "-c", pythons.DESCRIBE], environment=environment)
        )
        try:
            return pythons.parse(output_of(argv, timeout=600, env=env))
        except ToolFailed as error:
            said = str(error)
        finally:
            engine.remove(name)
    raise AgentError(f"{runtime} cannot start Python 3 in {reference} ({said}). Try that by hand on the host")


def ready(runtime: str, reference: str, needs_python: bool) -> dict[str, Any]:
    """How trials are to name the image and its interpreter. Worked out once per image."""
    image = _require(runtime, reference)
    note = _read_note(runtime, reference, image)
    if "python" not in note or (needs_python and not note["python"]):
        try:
            note["python"] = python_in(runtime, reference)["executable"]
        except AgentError:
            if needs_python:
                raise
            note["python"] = None
        note["digest"] = image["id"] if image["id"].startswith("sha256:") else _file_digest(image["file"])
        _write_note(note)
    return {"image": image.get("file", reference), "digest": note["digest"], "python": note["python"]}


def note_ours(runtime: str, reference: str) -> None:
    """`orch clean` removes only images that were noted here."""
    _write_note({**_read_note(runtime, reference, _require(runtime, reference)), "ours": True})


def ours() -> list[dict[str, Any]]:
    """The images that orch put here, where their name still means the same image."""
    found = []
    for path in sorted(disk.folder("images").glob(NOTES)):
        note = json.loads(path.read_text())
        image = store_of(note["runtime"]).inspect(note["reference"]) if note.get("ours") else None
        if image and image["id"] == note["id"]:
            found.append({"runtime": note["runtime"], "reference": note["reference"], **image})
    return found


def note_path(runtime: str, reference: str) -> Path:
    return disk.folder("images", f"{runtime}-{short_hash(reference)}.note")


def _require(runtime: str, reference: str) -> dict[str, Any]:
    image = store_of(runtime).inspect(reference)
    if not image:
        raise AgentError(f"{runtime} no longer has the image {reference}. Run again")
    return image


def _read_note(runtime: str, reference: str, image: dict[str, Any]) -> dict[str, Any]:
    path = note_path(runtime, reference)
    note = json.loads(path.read_text()) if path.exists() else {}
    return (
        note
        if note.get("id") == image["id"]
        else {"runtime": runtime, "reference": reference, "id": image["id"]}
    )


def _write_note(note: dict[str, Any]) -> None:
    path = note_path(note["runtime"], note["reference"])
    path.parent.mkdir(exist_ok=True)
    write_atomically(str(path), json.dumps(note).encode())


def _file_digest(path: str) -> str | None:
    if not Path(path).is_file():  # an unpacked image
        return None
    digest = hashlib.sha256()
    for chunk in file_chunks(path):
        digest.update(chunk)
    return "sha256:" + digest.hexdigest()
