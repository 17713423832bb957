"""One benchmark at a time on a machine, whoever starts it. The lock dies with its holder.

A benchmark holds it alone, and those who build environments share it. For whoever waits, the file has
a slot of JSON for the last benchmark, room for its unfinished trials, then one for each builder since.
"""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import json
import os
import re
import stat
import sys
from typing import Iterator

from .errors import AgentError
from .protocol.record import Record

_SLOT = 512
_MOST_SLOTS = 2048
TRIALS = range(_SLOT, 32 * _SLOT)  # the bytes that outlast a holder, for job/roster.py


class Holder(Record):
    """Who holds a machine's lock, as far as the lock file tells."""

    run: str | None = None
    user: str | None = None
    pid: int | None = None
    building: bool = False
    host: str | None = None  # the inventory's name for a builder's machine; None for the controller

    def describe(self, our_run: str | None) -> str:
        if self.run == our_run:
            own = "another host of this run that is the same machine"
            return "this run's building of an environment" if self.building else own
        what = "the building of an environment" if self.building else "another benchmark"
        return f"{what} (user {self.user}, process {self.pid})"

    def slot(self) -> bytes:
        return json.dumps(self.to_json()).encode().ljust(_SLOT)[:_SLOT]


class Share:
    """A builder's hold on the lock. Without `descriptors` it holds nothing."""

    def __init__(self, holder: Holder, descriptors: list[int], offset: int | None = None) -> None:
        self._holder, self.descriptors, self._offset = holder, descriptors, offset

    @contextlib.contextmanager
    def passed_to(self, pid: int) -> Iterator[None]:
        """For the block, names the process that has inherited the descriptors, and may outlive this one."""
        self._write(self._holder.replace(pid=pid))
        try:
            yield
        finally:
            self._write(self._holder)

    def close(self) -> None:
        self._write(Holder())
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _write(self, holder: Holder) -> None:
        if self.descriptors and self._offset:
            with contextlib.suppress(OSError):
                os.pwrite(self.descriptors[0], holder.slot(), self._offset)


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
        if (descriptor := self._lock(fcntl.LOCK_EX)) is not None:
            with contextlib.suppress(OSError):  # only a courtesy to whoever waits
                os.pwrite(descriptor, holder.slot(), 0)
                os.ftruncate(descriptor, TRIALS.stop)
        return descriptor

    def try_to_share(self, builder: Holder) -> Share | Holder:
        """A share in the lock, or who is in the way."""
        if earlier := self._earlier(builder):
            return earlier
        try:
            if len(self._slots()) > 64 and (alone := self.try_to_take(builder)) is not None:
                os.close(alone)  # that emptied the file, on a machine where no benchmark does
            descriptor = self._lock(fcntl.LOCK_SH)
        except (AgentError, OSError):  # no benchmark of ours can start here either
            return Share(builder, [])
        if descriptor is None:
            return self.holder(builder.run)
        with contextlib.suppress(OSError, AgentError), open(self._open(os.O_APPEND), "wb", 0) as file:
            if os.fstat(descriptor).st_size < TRIALS.stop:  # several may do this at once
                os.pwrite(descriptor, b" ", TRIALS.stop - 1)
            file.write(builder.slot())
            return Share(builder, [descriptor], file.tell() - _SLOT)
        return Share(builder, [descriptor])

    def obstacle(self, builder: Holder) -> Holder | None:
        """Who is in the way of a share."""
        share = self.try_to_share(builder.replace(pid=os.getpid()))
        if isinstance(share, Holder):
            return share
        share.close()
        return None

    def holder(self, our_run: str | None = None) -> Holder:
        """Who holds the lock. Of several builders, one of our own run."""
        builders = sorted(self._builders(), key=lambda builder: builder.run != our_run)
        return [*builders, *self._slots(), Holder()][0]

    def _earlier(self, builder: Holder) -> Holder | None:
        """The agent of a link that dropped, while it still builds for the same host of the same run."""
        same = (other for other in self._builders() if (other.run, other.host) == (builder.run, builder.host))
        return next(same, None) if builder.host else None

    def _builders(self) -> list[Holder]:
        return [holder for holder in self._slots()[1:] if holder.building and _is_alive(holder.pid)]

    def _slots(self) -> list[Holder]:
        try:
            with open(self._open(), "rb") as file:
                data = file.read(_SLOT * _MOST_SLOTS)
        except (OSError, AgentError):
            return []
        return [_parse(data[start : start + _SLOT]) for start in range(0, len(data), _SLOT)]

    def _lock(self, how: int) -> int | None:
        descriptor = self._open()
        try:
            fcntl.flock(descriptor, how | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(descriptor), os.stat(self.path)):
                raise BlockingIOError  # a cleaner of old files took it away meanwhile
        except (BlockingIOError, FileNotFoundError):
            os.close(descriptor)
            return None
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def _open(self, flags: int = 0) -> int:
        flags |= os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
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
            os.close(descriptor)
            raise AgentError(f"the machine lock {self.path} is not a plain file. Have its owner remove it")
        return descriptor


def _parse(slot: bytes) -> Holder:
    try:
        return Holder.parse(json.loads(slot), lenient=True)
    except ValueError:
        return Holder()


def _is_alive(pid: int | None) -> bool:
    """False for a zombie too, which lasts for ever under an init that does not collect it."""
    if not pid or pid < 0 or _read(f"/proc/{pid}/stat").rpartition(") ")[2].startswith("Z"):
        return False
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, PermissionError)
    return True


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
