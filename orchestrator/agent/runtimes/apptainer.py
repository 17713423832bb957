"""Apptainer: no daemon, so the workload is an ordinary descendant of the command."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..files import remove_tree
from ..home import workdir
from ..tools import ToolFailed, output_of
from . import devices
from .base import Launch, Runtime, mount_options

if TYPE_CHECKING:
    from .stores import ImageStore

# Without --no-eval, Apptainer passes variables and arguments through a shell.
EXEC = ("apptainer", "--quiet", "exec", "--cleanenv", "--no-eval", "--no-home")


class Apptainer(Runtime):
    name = "apptainer"
    product = "Apptainer 1.1 or newer"
    variables = ("APPTAINER",)
    works_under_slurm = True

    def problem(self) -> str | None:
        # An empty folder serves as the image, with the host's own programs mounted into it.
        image = os.path.join(workdir(), "agent", f"{os.urandom(8).hex()}.part")
        programs = [path for path in ("/usr", "/bin", "/lib", "/lib64") if os.path.isdir(path)]
        try:
            for path in programs:
                os.makedirs(image + path)
            output_of([*EXEC, "--pwd", "/", "--bind", ",".join(programs), image, "/bin/true"], timeout=15)
        except ToolFailed as error:
            return f"cannot start a container ({error}). Allow user namespaces, or install apptainer-suid"
        finally:
            remove_tree(image)
        return None

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        argv = [*EXEC, "--pwd", launch.cwd, *mount_options(launch)]
        if launch.gpus:
            argv.append("--nv" if launch.gpus[0].vendor == "nvidia" else "--rocm")
        inside = {**launch.container_env(), **devices.visible_devices(launch, sees_all_cards=True)}
        env = {**os.environ, **{f"APPTAINERENV_{name}": value for name, value in inside.items()}}
        return [*argv, str(launch.environment.image), *launch.resolved_argv()], env

    def store(self) -> ImageStore:
        from .stores import SifStore

        return SifStore()
