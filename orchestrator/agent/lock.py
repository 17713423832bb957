"""One benchmark at a time on a machine, whoever starts it. The lock dies with its holder."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import json
import os
import re
import stat
import sys

from .errors import AgentError
from .protocol.record import Record


class Holder(Record):
    """Who holds a machine's lock, as far as the lock file tells."""

    run: str | None = None
    user: str | None = None
    pid: int | None = None


def sha256(data: bytes) -> str:
    """The digest in hex, by Python's own code if it has that: loading OpenSSL slows every probe."""
    try:
        module = importlib.import_module("_sha2" if sys.version_info >= (3, 12) else "_sha256")
    except ImportError:
        module = importlib.import_module("hashlib")
    return module.sha256(data).hexdigest()


def machine_id() -> str:
    """An id that survives a reboot. It is hashed, as the system's own id is meant to stay private."""
    own = f"{_read('/etc/machine-id')}{os.uname().nodename}"
    return os.environ.get("ORCH_MACHINE_ID") or sha256(own.encode())[:16]


def boot_identity() -> str:
    """An id that is equal for two names of one machine, but not for clones of one disk image."""
    return os.environ.get("ORCH_MACHINE_ID") or machine_id() + boot_id()


def boot_id() -> str:
    return _read("/proc/sys/kernel/random/boot_id")


class MachineLock:
    def __init__(self) -> None:
        name = os.environ.get("ORCH_MACHINE_ID") or "machine"
        if not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
            name = sha256(os.fsencode(name))
        self.path = os.path.join(_folder_of_all_users(), f"orch-{name}.lock")

    def try_to_take(self, holder: Holder) -> int | None:
        """A descriptor that holds the lock, or None if another holds it."""
        descriptor = self._open()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), os.stat(self.path)):
                raise BlockingIOError  # a cleaner of old files took it away meanwhile
        except (BlockingIOError, FileNotFoundError):
            os.close(descriptor)
            return None
        with contextlib.suppress(OSError):  # only a courtesy to whoever waits
            os.pwrite(descriptor, json.dumps(holder.to_json()).encode().ljust(512), 0)
        return descriptor

    def holder(self) -> Holder:
        try:
            return Holder.parse(json.loads(_read(self.path)), lenient=True)
        except ValueError:
            return Holder()

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            # O_CREAT on another user's file in a sticky folder is refused, so only when it is new.
            with contextlib.suppress(FileExistsError):
                descriptor = os.open(self.path, flags | os.O_CREAT | os.O_EXCL)
                os.fchmod(descriptor, 0o666)
                return descriptor
            descriptor = os.open(self.path, flags)
        except OSError as error:
            raise AgentError(
                f"cannot open the machine lock {self.path}: {error.strerror}. Have its owner remove it"
            ) from None
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
            raise AgentError(f"the machine lock {self.path} is not a plain file. Have its owner remove it")
        return descriptor


def _folder_of_all_users() -> str:
    """The folder is chosen by its mode, not by our own rights, so that root and others choose alike."""
    for folder in ("/run/lock", "/dev/shm"):
        with contextlib.suppress(OSError):
            if os.stat(folder).st_mode & stat.S_IWOTH and not os.statvfs(folder).f_flag & os.ST_RDONLY:
                return folder
    return "/tmp"


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(512).strip()
    except OSError:
        return ""
