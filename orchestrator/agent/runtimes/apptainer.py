"""Apptainer: no daemon, so the workload is an ordinary descendant of the command."""

from __future__ import annotations

import os
import shutil
import tempfile

from ..tools import ToolFailed, output_of
from . import devices
from .base import Launch, Runtime
from .containers import csv_fields

# Without --no-eval, Apptainer passes variables and arguments through a shell.
EXEC = ("apptainer", "--quiet", "exec", "--cleanenv", "--no-eval", "--no-home")


class Apptainer(Runtime):
    name = "apptainer"

    def problem(self) -> str | None:
        if not shutil.which("apptainer"):
            return "not installed. Install Apptainer 1.1 or newer, or put it on PATH with `env:`"
        try:
            _start_a_container()
        except ToolFailed as error:
            return f"cannot start a container ({error}). Allow user namespaces, or install apptainer-suid"
        return None

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        argv = [*EXEC, "--pwd", launch.cwd]
        for path, read_only in launch.checked_mounts():
            fields = ["type=bind", f"source={path}", f"destination={path}"]
            argv += ["--mount", csv_fields(fields + ["ro"] * read_only)]
        if launch.gpus:
            argv.append("--nv" if launch.gpus[0]["vendor"] == "nvidia" else "--rocm")
        inside = {**launch.container_env(), **devices.visible_devices(launch, sees_all_cards=True)}
        env = {**os.environ, **{f"APPTAINERENV_{name}": value for name, value in inside.items()}}
        return [*argv, launch.environment["image"], *launch.resolved_argv()], env


def _start_a_container() -> None:
    """An empty folder serves as the image, with the host's own programs mounted into it."""
    with tempfile.TemporaryDirectory() as image:
        programs = [path for path in ("/usr", "/bin", "/lib", "/lib64") if os.path.isdir(path)]
        for path in programs:
            os.mkdir(image + path)
        output_of([*EXEC, "--pwd", "/", "--bind", ",".join(programs), image, "/bin/true"], timeout=15)
