"""Host keys, checked against known_hosts as `ssh` does. paramiko knows no wildcards or markers."""

import base64
import functools
import hashlib
import hmac
import os
import shlex
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ...errors import Unreachable
from .base import USE_OPENSSH
from .settings import Settings

_recording = threading.Lock()


@dataclass(frozen=True, slots=True)
class Entry:
    marker: str  # "", "@revoked" or "@cert-authority"
    key_type: str
    key: bytes
    file: str
    line: int


@dataclass
class _File:
    """Indexed, and read only once as it grows: a thousand logins may each add a line."""

    path: str
    _text: bytes = b""
    _stamp: tuple[int, ...] = ()
    _plain: dict[str, list[Entry]] = field(default_factory=dict)
    _hashed: list[tuple[bytes, bytes, Entry]] = field(default_factory=list)
    _wild: list[tuple[list[str], Entry]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def find(self, name: str) -> list[Entry]:
        with self._lock:
            self._refresh()
            encoded = name.encode()
            return [
                *self._plain.get(name, []),
                *(e for salt, digest, e in self._hashed if hmac.digest(salt, encoded, "sha1") == digest),
                *(e for patterns, e in self._wild if _matches(name, patterns)),
            ]

    def _refresh(self) -> None:
        try:
            status = os.stat(self.path)
            stamp: tuple[int, ...] = status.st_ino, status.st_size, status.st_mtime_ns
            text = self._text if stamp == self._stamp else Path(self.path).read_bytes()
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            stamp, text = (), b""
        except OSError as error:  # to go on would treat a changed key as a new one
            raise Unreachable(f"cannot read {self.path}: {error.strerror}", transient=True) from None
        if stamp == self._stamp:
            return
        if not (self._text.endswith(b"\n") and text.startswith(self._text)):
            self._text, self._plain, self._hashed, self._wild = b"", {}, [], []
        added = text[len(self._text) :].decode(errors="replace").split("\n")
        for number, line in enumerate(added, self._text.count(b"\n") + 1):
            self._add(line.split(), number)
        self._text, self._stamp = text, stamp

    def _add(self, words: list[str], number: int) -> None:
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) < 3 or words[0].startswith("#"):
            return
        try:
            entry = Entry(marker, words[1], base64.b64decode(words[2]), self.path, number)
            if words[0].startswith("|1|"):
                salt, digest = map(base64.b64decode, words[0][3:].split("|"))
                self._hashed.append((salt, digest, entry))
            elif any(sign in words[0] for sign in "*?!"):
                self._wild.append((words[0].lower().replace("[", "[[]").split(","), entry))
            else:
                for name in words[0].lower().split(","):
                    self._plain.setdefault(name, []).append(entry)
        except ValueError:
            return  # ssh passes over a damaged line too


_file = functools.cache(_File)


def _matches(name: str, patterns: list[str]) -> bool:
    hits = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(hits) and not any(hit.startswith("!") for hit in hits)


class HostKeys:
    """What the known_hosts files say about one host."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        alias = settings.get("hostkeyalias")
        self._bare = (alias or settings.hostname).lower()
        self._name = self._bare if alias or settings.port == 22 else f"[{self._bare}]:{settings.port}"
        self._own_files = settings.paths("userknownhostsfile")
        self._files = self._own_files + settings.paths("globalknownhostsfile")
        self._entries = self._find(self._name)

    def _find(self, name: str) -> list[Entry]:
        return [entry for path in self._files for entry in _file(path).find(name)]

    def algorithms(self, supported: tuple[str, ...]) -> list[str]:
        """Those the config allows, with the known kinds first: another kind would look like a changed key."""
        known = {entry.key_type for entry in self._entries or self._find(self._bare) if not entry.marker}
        if "ssh-rsa" in known:
            known |= {"rsa-sha2-512", "rsa-sha2-256"}
        allowed = (self._settings.get("hostkeyalgorithms") or ",".join(supported)).split(",")
        return sorted((name for name in allowed if name in supported), key=lambda name: name not in known)

    def verify(self, key_type: str, key: bytes) -> None:
        local = self._settings.hostname in ("localhost", "127.0.0.1", "::1")
        if local and self._settings.enabled("nohostauthenticationforlocalhost"):
            return
        if not self._is_known(self._entries, key):
            with _recording:  # another name of the same host may be recording it now
                if not self._is_known(self._find(self._name), key):
                    self._meet(key_type, key)

    def _is_known(self, entries: list[Entry], key: bytes) -> bool:
        plain = [entry for entry in entries if not entry.marker]
        if not plain and self._bare != self._name:  # ssh accepts the key it knows from port 22
            entries = entries + [entry for entry in self._find(self._bare) if entry.key == key]
        markers = {entry.marker for entry in entries if entry.key == key}
        if "@revoked" in markers:
            raise Unreachable(f"the host key of {self._name} is revoked. Give the host a new one.")
        if "" in markers:
            return True
        if any(entry.marker == "@cert-authority" for entry in entries):
            raise Unreachable(f"{self._name} is vouched for by a host certificate; {USE_OPENSSH}.")
        if plain:
            old = plain[0]
            raise Unreachable(
                f"the host key of {self._name} has changed to {_fingerprint(key)}, so orch will not log in. "
                f"If that is expected, remove the old one ({old.file}:{old.line}): "
                f"`{shlex.join(['ssh-keygen', '-f', old.file, '-R', self._name])}`"
            )
        return False

    def _meet(self, key_type: str, key: bytes) -> None:
        settings = self._settings
        if settings.get("knownhostscommand"):
            raise Unreachable(f"the host key of {self._name} needs KnownHostsCommand; {USE_OPENSSH}.")
        if settings.get("stricthostkeychecking") not in ("accept-new", "no", "false"):
            raise Unreachable(
                f"the host key of {self._name} is not known ({_fingerprint(key)}). Check and accept it with "
                f"`{settings.ssh_line}`, or set `StrictHostKeyChecking accept-new` in the ssh config."
            )
        if self._own_files:
            name = _hashed(self._name) if settings.enabled("hashknownhosts") else self._name
            _append(Path(self._own_files[0]), f"{name} {key_type} {base64.b64encode(key).decode()}\n")


def _append(path: Path, line: str) -> None:
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with path.open("a+b", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            unfinished = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * unfinished + line.encode())
    except OSError:
        return  # like ssh, log in although the key cannot be recorded


def _hashed(name: str) -> str:
    salt = os.urandom(20)
    parts = salt, hmac.digest(salt, name.encode(), "sha1")
    return "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)


def _fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")
