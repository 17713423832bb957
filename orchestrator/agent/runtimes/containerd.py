"""Finding the folder in which Docker's containerd store keeps its images. `docker info` does not name it."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from pathlib import Path
from typing import Iterator

ADDRESS = "/run/containerd/containerd.sock"
CONFIG = "/etc/containerd/config.toml"
ROOT = "/var/lib/containerd"


def root_of(address: str) -> str | None:
    """The data folder of the containerd that listens there. None if unknown, as for dockerd's own."""
    if not os.path.exists(address):
        return None
    for argv in [*_command_lines(), []]:  # last the defaults, since /proc may hide other users' processes
        config = _option(argv, "config", "c")
        try:
            text = Path(config or CONFIG).read_text(errors="replace")
        except OSError:
            text = ""
        listens = _option(argv, "address", "a") or _setting(text, "grpc", "address") or ADDRESS
        if os.path.realpath(listens) == os.path.realpath(address) and (text or not config):
            return _option(argv, "root") or _setting(text, "", "root") or ROOT
    return ROOT if address == ADDRESS else None


def _command_lines() -> Iterator[list[str]]:
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            program, *argv = os.fsdecode(Path(path).read_bytes()).split("\0")
            if os.path.basename(program) == "containerd":
                yield argv


def _option(argv: list[str], *names: str) -> str | None:
    found = re.search(rf"\0--?(?:{'|'.join(names)})[=\0]([^\0]+)", "\0" + "\0".join(argv))
    return found[1] if found else None


def _setting(toml: str, table: str, key: str) -> str | None:
    """A string in the table whose name ends with `table`; "" is the top level. Python 3.8 has no tomllib."""
    current = ""
    for line in toml.splitlines():
        if header := re.match(r"""\s*\[.*?([\w-]*)["']?\s*\]""", line):
            current = header[1]
        elif current == table and (found := re.match(rf"""\s*{key}\s*=\s*["'](.*?)["']""", line)):
            return found[1]
    return None
