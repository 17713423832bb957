"""Docker, through its command line."""

from __future__ import annotations

import json
import os
import shutil

from ..home import user_name
from ..protocol.record import Json
from ..tools import ToolFailed, output_of
from .base import csv_fields
from .containers import ContainerEngine, group_options


class Docker(ContainerEngine):
    name = "docker"
    product = "Docker Engine"
    variables = ("DOCKER_",)

    def __init__(self) -> None:
        self._info: Json = {}

    def info(self) -> Json:
        if not self._info:
            try:
                answer = dict(json.loads(output_of(["docker", "info", "--format", "{{json .}}"], timeout=15)))
            except (ValueError, TypeError):
                raise ToolFailed("`docker info` did not answer in JSON") from None
            if answer.get("ServerErrors"):
                raise ToolFailed(" ".join(answer["ServerErrors"]))
            self._info = answer
        return self._info

    def problem(self) -> str | None:
        self._info = {}
        try:
            info = self.info()
        except ToolFailed as error:
            if "permission denied" in str(error).lower():
                return f"not permitted. Add the user to its group: sudo usermod -aG docker {user_name()}"
            if "connect" in str(error).lower():
                return "not running. Start it: sudo systemctl start docker"
            return f"not working ({error}). Try `docker info` on the host"
        if "ServerVersion" not in info:
            return "the `docker` command is Podman under another name. Use runtime podman"
        here = os.uname()
        if (info.get("Name"), info.get("KernelVersion")) != (here.nodename, here.release):
            return (
                f"its daemon runs on another machine or in a VM ({info.get('Name')}), which would be "
                "measured instead. Point DOCKER_HOST at this machine's daemon"
            )
        return None

    def gpu_problem(self, vendor: str) -> str | None:
        hooks = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")
        if vendor != "nvidia" or any(map(shutil.which, hooks)) or "nvidia" in self.info().get("Runtimes", {}):
            return super().gpu_problem(vendor)
        return "the NVIDIA Container Toolkit is missing. Install nvidia-container-toolkit and restart Docker"

    def watched_files(self) -> list[str]:
        socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").replace("unix://", "")
        return [socket, *super().watched_files()]

    def shared_layers(self, layers: list[str]) -> int | None:
        return None if "containerd" in str(self.info().get("DriverStatus")) else super().shared_layers(layers)

    def image_folder(self) -> str:
        return str(self.info().get("DockerRootDir") or "/var/lib/docker")

    def privilege_options(self) -> list[str]:
        # With the option, AppArmor lets the snap's Docker start no program at all.
        return [] if self.image_folder().startswith("/var/snap/") else super().privilege_options()

    def user_options(self) -> list[str]:
        security = self.info().get("SecurityOptions") or []
        if "name=rootless" in security:
            return ["--user", "0:0"]  # which is the SSH user outside
        namespace = ["--userns", "host"] if "name=userns" in security else []
        return ["--user", f"{os.getuid()}:{os.getgid()}", *namespace, *group_options()]

    def nvidia_options(self, uuids: list[str]) -> list[str]:
        return ["--gpus", csv_fields(["device=" + ",".join(uuids)])]
