"""The interpreters on this host."""

from __future__ import annotations

import os
import shutil
import sys

from ..errors import AgentError
from ..protocol.install import DESCRIBE_PYTHON, Python
from ..tools import ToolFailed, output_of


def describe(python: str) -> Python:
    """The inventory's `python:`, which may be a name on PATH or start with ~."""
    try:
        return Python.from_output(output_of([os.path.expanduser(python), "-Bc", DESCRIBE_PYTHON]))
    except (ToolFailed, ValueError) as error:
        raise AgentError(f"`python: {python}` does not run ({error}). Give an interpreter's path") from None


def choose(versions: list[str]) -> Python:
    """The agent's interpreter if it is one of `versions`, else one from PATH that is, else the agent's."""
    ours = own()
    if ours.standard and ours.minor_version in versions:
        return ours
    for path in filter(None, (shutil.which(f"python{version}") for version in versions)):
        try:
            other = describe(path)
        except AgentError:  # such as a pyenv shim for a version that is not switched on
            continue
        if other.standard:
            return other
    return ours


def own() -> Python:
    return describe(sys.executable)
