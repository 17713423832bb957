"""Podman, as root or rootless."""

from __future__ import annotations

import contextlib
import glob
import os
from typing import Iterable, Sequence

from ..files import scratch, write_atomically
from ..home import workdir
from ..protocol.install import BuildFeature, BuildProblem
from ..tools import ToolFailed, output_of
from .base import TRANSFER_TIMEOUT_S
from .containers import ContainerEngine, group_options, older_than

# Podman 4.8 to 5.0 expand a heredoc's variables themselves, and Ubuntu's 4.9 has no heredocs at all.
_BUILDS_SINCE = {"heredoc": "5.1", "volume": "5.2", "git": "5.3"}


class Podman(ContainerEngine):
    name = "podman"
    product = "Podman 4.1 or newer"
    variables = ("CONTAINER",)
    remove_options = ("--force", "--time", "0", "--volumes")
    CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")

    def problem(self) -> str | None:
        try:
            remote = self._info("Host.ServiceIsRemote", timeout=15)
        except ToolFailed as error:
            return f"not working ({error}). Try `podman info` on the host"
        if remote == "true":
            return "it runs containers on another machine or in a VM. Unset CONTAINER_HOST, or use native"
        return None

    def gpu_problem(self, vendor: str) -> str | None:
        if vendor != "nvidia":
            return super().gpu_problem(vendor)
        for path in (path for folder in self.CDI_FOLDERS for path in glob.glob(folder + "/*")):
            with contextlib.suppress(OSError), open(path, errors="replace") as spec:
                if "nvidia.com/gpu" in spec.read():
                    return None
        return "no CDI file names the cards. Run: sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"

    def image_folder(self) -> str:
        return self._info("Store.GraphRoot")

    def build_problem(self, features: Sequence[BuildFeature]) -> BuildProblem | None:
        for feature in features:
            if feature.kind == "containerfile":
                return BuildProblem(f"Podman would build {feature.what} instead", "leave that file out")
            since = _BUILDS_SINCE.get(feature.kind)
            if since and older_than(version := self._info("Version.Version"), since):
                return BuildProblem(f"{feature.what} needs Podman {since}, not {version}", "upgrade Podman")
        return None

    def build_image(self, reference: str, context: Iterable[bytes], features: Sequence[BuildFeature]) -> None:
        options = ["--force-rm", "--tag", reference, "--format", "docker"]  # the OCI format ignores SHELL
        if any(feature.kind == "heredoc" for feature in features):
            options.append("--no-cache")  # many versions take an edited heredoc for the cached one
        # Docker applies no .dockerignore to an archive. Podman does, unless it gets other patterns.
        with scratch(os.path.join(workdir(), "agent", "ignore-")) as patterns:
            write_atomically(patterns, b"!*\n")
            self._run(
                "build", *options, "--ignorefile", patterns, "-", timeout=TRANSFER_TIMEOUT_S, feed=context
            )

    def user_options(self) -> list[str]:
        # Rootless, the container's root is the SSH user; --userns=keep-id would copy the whole image.
        return ["--user", "0:0", *(["--group-add", "keep-groups"] if os.getuid() else group_options())]

    def nvidia_options(self, uuids: list[str]) -> list[str]:
        return [word for uuid in uuids for word in ("--device", f"nvidia.com/gpu={uuid}")]

    def _run(self, *words: str, timeout: float = 30, feed: Iterable[bytes] | None = None) -> str:
        # Rootless and without XDG_RUNTIME_DIR, it would also look for its own state in another TMPDIR.
        if timeout < TRANSFER_TIMEOUT_S or (os.getuid() and "XDG_RUNTIME_DIR" not in os.environ):
            return super()._run(*words, timeout=timeout, feed=feed)
        # Killed during a transfer, it leaves its copy of the image behind.
        with scratch(os.path.join(self._info("Store.ImageCopyTmpDir") or "/var/tmp", "orch-")) as folder:
            os.mkdir(folder, 0o700)
            return output_of([self.name, *words], timeout, {**os.environ, "TMPDIR": folder}, feed)

    def _info(self, field: str, timeout: float = 30) -> str:
        # Four fifths of its time go into asking dpkg which packages own its helpers, which may stay unknown.
        env = {**os.environ, "DPKG_ADMINDIR": "/nonexistent"}
        return output_of(["podman", "info", "--format", "{{." + field + "}}"], timeout, env).strip()
