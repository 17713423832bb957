"""Finds and removes what orch put on this host. Anything that we cannot tell is ours stays."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path

from . import runtimes
from .files import remove_tree
from .home import workdir
from .install import disk, images
from .job import control, journal
from .job.folder import JobFolder, runs_folder
from .protocol.install import Cleaned, Leftovers, Removable
from .tools import ToolFailed

# By name, since a `workdir` may hold the user's own venvs/ or images/ too. The agent goes last.
_OURS = {
    "venvs": r"[\w.-]+-[0-9a-f]{12}",
    "wheels": r"py3\.\d+-(linux|darwin)-\d+-\d+-\w+|own-[0-9a-f]{12}",
    "layers": r"[0-9a-f]{64}\.tar\.(zstd|gzip)",
    "images": r"orch-\w+",
    "agent": r"[0-9a-f]{16}",
}
_SCRATCH = r"(\.lock|(\.\w+)?\.part)?"
_STAGED = {"files", "alive", "cancel"}  # all that a run's folder holds before it starts
_LONGEST_QUEUE_S = 7 * 86400


def survey(runs: dict[str, str | None] | None = None) -> Leftovers:
    """`runs` has the uid of each run in the controller's store: with its number, or None if it has ended."""
    known, never_started = runs or {}, control.never_started()
    abandoned, kept, active = [], [], False
    for path in _children(Path(runs_folder())):
        folder, uid = JobFolder(path.name), path.name.partition("-")[0]
        ended = uid in known and not known[uid]
        if not (ended or _is_run(path)):
            continue
        running = folder.is_alive() if ended else str(path) not in never_started and _may_be_running(folder)
        if not running and (ended or str(path) in never_started):
            abandoned += [] if path.is_symlink() else [path]
        else:
            active |= running
            kept.append(_why_kept(folder, known.get(uid), ended, running))
    containers, problems = ([], []) if active else _containers()
    found = [] if active else containers + images.ours()
    paths = abandoned if active else abandoned + _files()
    found += [Removable("files", str(path), size=_size(path)) for path in paths]
    return Leftovers(found, kept, problems)


def _why_kept(folder: JobFolder, number: str | None, ended: bool, running: bool) -> str:
    run = f"run {number or folder.name}"
    if ended:
        return f"{run} was given up, but is still at work. Wait for it, or remove {folder.path} to stop it"
    which = f" {number}`" if number else "` with the store that started it"
    if running:
        return f"{run} has not ended, so all that it may need stays. Wait for it, or use `orch cancel{which}"
    return f"{run} holds results that were not collected. Use `orch attach{which}"


def remove(names: list[str], runs: dict[str, str | None] | None = None) -> Cleaned:
    """Removes what the user was shown, as far as it is still removable."""
    now, done = survey(runs), Cleaned(0, [])
    done.problems += now.problems
    for item in (item for item in now.removable if item.name in names):
        try:
            _remove(item)
            done.removed += 1
        except (ToolFailed, OSError) as error:
            done.problems.append(f"{item.name} stays: {error}")
    if done.removed and not (now.kept or done.problems) and not images.ours():
        for note in disk.folder("images").glob(images.NOTES):
            note.unlink()
    root = workdir()
    for folder in (*_OURS, "runs", ""):
        with contextlib.suppress(OSError):
            os.rmdir(os.path.join(root, folder))  # only if empty
    return done


def _remove(item: Removable) -> None:
    if item.kind == "container":
        runtimes.get(item.runtime).remove(item.name)
    elif item.kind == "image":
        runtimes.get(item.runtime).remove_image(item.name)
        images.note_path(item.runtime, item.name).unlink()
    else:
        remove_tree(item.name)
        if os.path.exists(item.name):
            raise OSError("some of its files cannot be removed")


def _containers() -> tuple[list[Removable], list[str]]:
    """Our containers, and a sentence for each runtime that was used from here and cannot list them."""
    found, problems = [], []
    for runtime in runtimes.ALL:
        try:
            found += [Removable("container", name, runtime.name) for name in runtime.containers()]
        except runtimes.EngineDown as error:
            if any(disk.folder("images").glob(f"{runtime.name}-*.note")):
                problems.append(f"{error}, so its containers and images stay. Start it, and clean again")
    return found, problems


def _files() -> list[Path]:
    return [
        path
        for folder, pattern in _OURS.items()
        for path in _children(disk.folder(folder))
        if re.fullmatch(f"({pattern}){_SCRATCH}", path.name) and not path.is_symlink()
    ]


def _children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []


def _is_run(path: Path) -> bool:
    names = {child.name for child in _children(path)}
    return bool(names & _STAGED) and ("job.json" in names or names <= _STAGED)


def _may_be_running(folder: JobFolder) -> bool:
    """A job in Slurm's queue, or on another node, holds no lock that we can see."""
    if folder.is_alive():
        return True
    recent = time.time() - os.path.getmtime(folder.path) < _LONGEST_QUEUE_S
    return recent and not journal.has_ended(folder.journal)


def _size(path: Path) -> int:
    files = [os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names]
    return sum(os.lstat(file).st_size for file in files or [str(path)])
