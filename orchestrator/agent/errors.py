"""Faults on a host, as sentences for the user."""

import errno
import os

from .home import WORKDIR_VARIABLE


class AgentError(Exception):
    """A fault of the host. The message, cause then next step, is shown to the user as it is."""


def disk_full() -> AgentError:
    folder = os.environ.get(WORKDIR_VARIABLE)
    return AgentError(f"the disk is full at {folder}. Free some space, or set `workdir:` to another disk")


def disk_read_only() -> AgentError:
    folder = os.environ.get(WORKDIR_VARIABLE)
    return AgentError(f"the disk is read-only at {folder}. Mend it, or set `workdir:` to another disk")


def is_read_only(path: str) -> bool:
    try:
        return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    except OSError:
        return False


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = disk_full()
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        folder = os.environ.get(WORKDIR_VARIABLE, "")
        if folder and (is_read_only(folder) or str(error.filename).startswith(folder)):
            error = disk_read_only()
    if isinstance(error, (AgentError, OSError)):
        return str(error)
    return f"the agent met an unexpected {type(error).__name__}: {error}. Please report this"
