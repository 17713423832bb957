"""Docker and Podman, through their command lines."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import shutil
from abc import abstractmethod
from typing import Iterable

from ..home import user_name, workdir
from ..protocol.install import Image
from ..protocol.record import Json
from ..tools import ToolFailed, output_of
from . import devices
from .base import TRANSFER_TIMEOUT_S, Launch, Runtime, csv_fields, mount_options

OWNER_LABEL = "orch.workdir"  # on every container of ours; `orch clean` goes by it
# The client itself obeys these, so they cannot reach the container through its environment.
CLIENT_VARIABLES = ("PATH", "HOME", "USER", "TMPDIR")


class ContainerEngine(Runtime):
    """A runtime with Docker's command line."""

    builds_images = True
    remove_options: tuple[str, ...] = ("--force", "--volumes")

    @abstractmethod
    def user_options(self) -> list[str]:
        """The options that make a workload run as the SSH user."""

    @abstractmethod
    def nvidia_options(self, uuids: list[str]) -> list[str]: ...

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        argv = [self.name, "run", "--name", launch.name, "--workdir", launch.cwd, "--log-driver", "none"]
        argv += ["--label", f"{OWNER_LABEL}={workdir()}"]
        argv += ["--cap-drop", "ALL", *self.privilege_options(), *self.user_options()]
        argv += ["--security-opt", "label=disable"]  # SELinux would bar the mounted folders and the cards
        argv += ["--shm-size", str(memory // 2)]  # as on a host; the default 64 MB kills data loaders
        argv += [*self._gpu_options(launch), *mount_options(launch)]
        if launch.host_network:
            argv += ["--network", "host"]

        # The image has no account for this user, and torch asks for a name and a home.
        inside = {"HOME": "/tmp", "USER": user_name(), **launch.container_env()}
        inside.update(devices.visible_devices(launch, sees_all_cards=False))
        if not launch.gpus:
            inside["NVIDIA_VISIBLE_DEVICES"] = "void"  # CUDA images ask for every card by default
        env = dict(os.environ)
        for name, value in inside.items():
            if name in CLIENT_VARIABLES:
                argv += ["--env", f"{name}={value}"]
            else:
                argv += ["--env", name]
                env[name] = value

        program, *arguments = launch.resolved_argv()
        image = launch.environment.digest or str(launch.environment.image)  # a tag can move mid-run
        return [*argv, "--entrypoint", program, image, *arguments], env

    def containers(self) -> list[str]:
        ours = ["--filter", f"label={OWNER_LABEL}={workdir()}", "--format", "{{.Names}}"]
        try:
            return self._run("ps", "--all", *ours).split()
        except ToolFailed:
            return []

    def privilege_options(self) -> list[str]:
        return ["--security-opt", "no-new-privileges"]

    def _gpu_options(self, launch: Launch) -> list[str]:
        if not launch.gpus:
            return []
        if launch.gpus[0].vendor == "nvidia":
            return self.nvidia_options([devices.uuid_of(gpu) for gpu in launch.gpus])
        nodes = [os.path.join("/dev/dri", devices.render_node_of(gpu)) for gpu in launch.gpus]
        return [word for node in ["/dev/kfd", *nodes] for word in ("--device", node)]

    def gpu_problem(self, vendor: str) -> str | None:
        if vendor == "amd" and not os.path.exists("/dev/kfd"):
            return "/dev/kfd is missing. Load the amdgpu driver with compute support"
        if vendor == "amd" and not os.access("/dev/kfd", os.R_OK | os.W_OK):
            return f"/dev/kfd is not ours to open. Run: sudo usermod -aG render,video {user_name()}"
        return None

    def main_pid(self, name: str) -> int | None:
        pid = self._state(name, "Pid")
        return int(pid) if pid.isdigit() and int(pid) else None

    def was_oom_killed(self, name: str) -> bool:
        return self._state(name, "OOMKilled") == "true"

    def remove(self, name: str) -> None:
        with contextlib.suppress(ToolFailed):
            self._run("rm", *self.remove_options, name)

    def inspect_image(self, reference: str) -> Image | None:
        with contextlib.suppress(ToolFailed):
            return self._inspect_all([reference], timeout=120)[0]
        return None

    def load_image(self, reference: str, archive: Iterable[bytes], image: Image) -> None:
        self._run("image", "load", "--quiet", timeout=TRANSFER_TIMEOUT_S, feed=archive)

    def pull_image(self, reference: str) -> None:
        self._run("image", "pull", "--quiet", "--", reference, timeout=TRANSFER_TIMEOUT_S)

    def remove_image(self, reference: str) -> None:
        self._run("image", "rm", "--", reference, timeout=600)

    def shared_layers(self, layers: list[str]) -> int | None:
        ids = sorted(set(self._run("image", "ls", "--quiet", "--no-trunc", timeout=120).split()))
        try:
            images = self._inspect_all(ids, timeout=300) if ids else []
        except ToolFailed:  # one was removed meanwhile
            return 0
        alike = (n for image in images for n in range(len(layers) + 1) if image.layers[:n] == layers[:n])
        return max(alike, default=0)

    def can_pull(self, reference: str) -> bool:
        with contextlib.suppress(ToolFailed):
            self._run("manifest", "inspect", reference, timeout=15)
            return True
        return False

    def build_image(self, reference: str, context: Iterable[bytes]) -> None:
        self._run("build", "--force-rm", "--tag", reference, "-", timeout=TRANSFER_TIMEOUT_S, feed=context)

    def _inspect_all(self, references: list[str], timeout: float) -> list[Image]:
        listing = self._run("image", "inspect", "--", *references, timeout=timeout)
        return [Image.from_docker(inspected) for inspected in json.loads(listing)]

    def _state(self, name: str, field: str) -> str:
        with contextlib.suppress(ToolFailed):
            return self._run("container", "inspect", "--format", "{{.State." + field + "}}", name).strip()
        return ""

    def _run(self, *words: str, timeout: float = 30, feed: Iterable[bytes] | None = None) -> str:
        return output_of([self.name, *words], timeout, feed=feed)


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
        return ["--user", f"{os.getuid()}:{os.getgid()}", *namespace, *_group_options()]

    def nvidia_options(self, uuids: list[str]) -> list[str]:
        return ["--gpus", csv_fields(["device=" + ",".join(uuids)])]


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

    def user_options(self) -> list[str]:
        # Rootless, the container's root is the SSH user; --userns=keep-id would copy the whole image.
        return ["--user", "0:0", *(["--group-add", "keep-groups"] if os.getuid() else _group_options())]

    def nvidia_options(self, uuids: list[str]) -> list[str]:
        return [word for uuid in uuids for word in ("--device", f"nvidia.com/gpu={uuid}")]

    def _info(self, field: str, timeout: float = 30) -> str:
        # Four fifths of its time go into asking dpkg which packages own its helpers, which may stay unknown.
        env = {**os.environ, "DPKG_ADMINDIR": "/nonexistent"}
        return output_of(["podman", "info", "--format", "{{." + field + "}}"], timeout, env).strip()


def _group_options() -> list[str]:
    """The user's other groups open /dev/kfd and shared data sets."""
    return [word for group in sorted(set(os.getgroups())) for word in ("--group-add", str(group))]
