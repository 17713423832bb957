"""Faults on a host, as sentences for the user."""

import errno
import os

from .home import WORKDIR_VARIABLE


class AgentError(Exception):
    """A fault of the host. The message, cause then next step, is shown to the user as it is."""


def disk_full() -> AgentError:
    folder = os.environ.get(WORKDIR_VARIABLE)
    return AgentError(f"the disk is full at {folder}. Free some space, or set `workdir:` to another disk")


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = disk_full()
    if isinstance(error, (AgentError, OSError)):
        return str(error)
    return f"the agent met an unexpected {type(error).__name__}: {error}. Please report this"
