"""The interpreters on this host."""

from __future__ import annotations

import json
import os
import shutil
import sys
from typing import Any

from ..errors import AgentError
from ..tools import ToolFailed, output_of

# Prints what decides which wheels fit. It also runs inside images.
DESCRIBE = """
import json, platform, sys, sysconfig
print(json.dumps({
    "executable": sys.executable,
    "version": platform.python_version(),
    "system": platform.system(),
    "arch": platform.machine(),
    "glibc": platform.libc_ver()[1] if platform.libc_ver()[0] == "glibc" else None,
    "macos": platform.mac_ver()[0] or None,
    "standard": sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED"),
}))
"""


def parse(output: str) -> dict[str, Any]:
    try:
        return dict(json.loads(output.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        raise ToolFailed("it does not answer as Python 3 does") from None


def describe(python: str) -> dict[str, Any]:
    """The inventory's `python:`, which may be a name on PATH or start with ~."""
    try:
        return parse(output_of([os.path.expanduser(python), "-c", DESCRIBE]))
    except ToolFailed as error:
        raise AgentError(f"`python: {python}` does not run ({error}). Give an interpreter's path") from None


def choose(versions: list[str]) -> dict[str, Any]:
    """Our own interpreter if it is one of `versions`; else one of them from PATH; else ours after all."""
    ours = own()
    if ours["standard"] and ours["version"].rpartition(".")[0] in versions:
        return ours
    for path in filter(None, (shutil.which(f"python{version}") for version in versions)):
        try:
            other = describe(path)
        except AgentError:  # such as a pyenv shim for a version that is not switched on
            continue
        if other["standard"]:
            return other
    return ours


def own() -> dict[str, Any]:
    return describe(sys.executable)
