"""No container: the host as it is, or a Python environment on it."""

from __future__ import annotations

import os

from . import devices
from .base import Launch, Runtime


class Native(Runtime):
    name = "native"
    runs_images = False
    works_under_slurm = True

    def is_installed(self) -> bool:
        return True

    def command(self, launch: Launch) -> tuple[list[str], dict[str, str]]:
        env = dict(os.environ)
        visible = devices.visible_devices(launch, sees_all_cards=True)
        if visible:
            env = {name: value for name, value in env.items() if name not in devices.VARIABLES}
        env.update(launch.env, **visible)
        python = launch.environment.python
        if python and os.path.dirname(python):
            env["PATH"] = os.path.dirname(python) + os.pathsep + env.get("PATH", os.defpath)
        return launch.resolved_argv(), env
