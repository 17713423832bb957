"""The keys to log in with, from ssh-agent and from files, in the order that `ssh` offers them."""

import base64
import functools
import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paramiko import Message, PKey
from paramiko.agent import ALGORITHM_FLAG_MAP

from .settings import Settings

# The ssh-agent protocol. paramiko's client knows only $SSH_AUTH_SOCK, and has no timeout or lock.
_LIST, _LISTED, _SIGN, _SIGNED = b"\x0b", b"\x0c", b"\x0d", b"\x0e"
_AGENT_SECONDS = 10
_CERTIFICATE = "-cert-v01@openssh.com"

Signer = Callable[[bytes, str | None], Any]


class Identity(PKey):
    """A public key or a certificate, and the way to sign for it."""

    def __init__(self, label: str, blob: bytes, signer: Signer) -> None:
        self.label, self.blob, self.signer = label, blob, signer
        self.public_blob = None

    def get_name(self) -> str:
        return Message(self.blob).get_text()

    def asbytes(self) -> bytes:
        return self.blob

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> Any:
        return self.signer(data, algorithm)


class Keyring:
    """Loads each key file once: checking an RSA key takes longer than a login."""

    def __init__(self) -> None:
        self._files: dict[str, Identity | str] = {}
        self._lock = threading.Lock()

    def identities(self, settings: Settings) -> tuple[list[Identity], list[str]]:
        """The keys to offer, and a phrase for each one that cannot be used."""
        in_agent, problems = _agent_identities(settings)
        by_blob = {identity.blob: identity for identity in in_agent}
        named: list[Identity] = []
        from_files: list[Identity] = []
        certificates = [blob for path in settings.paths("certificatefile") if (blob := _public(path))]
        for path in settings.paths("identityfile"):
            certificate = _public(f"{path}-cert.pub")
            certificates += [certificate] if certificate else []
            public = _public(f"{path}.pub") or _public(path) or _public_half(path)
            if public in by_blob:
                named.append(by_blob[public])
            elif os.path.exists(path):
                loaded = self._load(path)
                if isinstance(loaded, str):
                    problems.append(loaded)
                else:
                    from_files.append(loaded)
        if settings.enabled("identitiesonly"):
            in_agent = [own for own in in_agent if any(_certifies(own.blob, key) for key in named)]
        keys = named + in_agent + from_files
        certified = [
            Identity(f"the certificate of {key.label}", blob, key.signer)
            for blob in certificates
            for key in keys
            if _certifies(blob, key)
        ]
        return list({identity.blob: identity for identity in certified + keys}.values()), problems

    def _load(self, path: str) -> Identity | str:
        with self._lock:
            if path not in self._files:
                try:
                    key = PKey.from_path(path)
                    self._files[path] = Identity(path, key.asbytes(), key.sign_ssh_data)
                except TypeError:  # how the cryptography package asks for a password
                    return f"{path} has a passphrase (run `ssh-add {path}`)"
                except OSError as error:
                    return f"{path} cannot be read ({error.strerror})"
                except Exception:  # each key format fails in a way of its own
                    return f"{path} is not a key that paramiko can load"
            return self._files[path]


def _head(path: str) -> list[bytes]:
    try:
        with Path(path).open("rb") as file:
            return file.read(65536).split()
    except OSError:
        return []


def _public(path: str) -> bytes | None:
    words = _head(path)
    try:
        return base64.b64decode(words[1]) if words and words[1].startswith(b"AAAA") else None
    except (IndexError, ValueError):
        return None


def _public_half(path: str) -> bytes | None:
    """An OpenSSH private key holds its public key in the clear, even with a passphrase."""
    words = _head(path)
    if words[1:2] != [b"OPENSSH"]:
        return None
    try:
        message = Message(base64.b64decode(b"".join(words[4:-4])).removeprefix(b"openssh-key-v1\0"))
    except ValueError:
        return None
    for _ in ("cipher", "kdf", "kdf options"):
        message.get_binary()
    message.get_int()
    return message.get_binary()


def _certifies(certificate: bytes, key: Identity) -> bool:
    """After its type and a nonce, a certificate repeats the fields of its key."""
    theirs, ours = Message(certificate), Message(key.blob)
    if not theirs.get_binary().endswith(_CERTIFICATE.encode()):
        return False
    theirs.get_binary()
    ours.get_binary()
    return theirs.get_remainder().startswith(ours.get_remainder())


def _agent_identities(settings: Settings) -> tuple[list[Identity], list[str]]:
    name = settings.values.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if name == "SSH_AUTH_SOCK" or (name.startswith("$") and not name.startswith("${")):
        path = os.environ.get(name.removeprefix("$"), "")
    else:
        path = "" if name == "none" else settings.path(name)
    if not path:
        return [], []
    try:
        reply = _ask_agent(path, _LIST, _LISTED)
    except OSError as error:
        return [], [f"ssh-agent at {path} does not answer ({error.strerror or error})"]
    found = []
    for _ in range(reply.get_int()):
        blob, comment = reply.get_binary(), reply.get_binary().decode(errors="replace")
        found.append(Identity(f"{comment} in ssh-agent", blob, functools.partial(_agent_sign, path, blob)))
    return found, []


def _agent_sign(path: str, blob: bytes, data: bytes, algorithm: str | None) -> bytes:
    request = Message()
    request.add_string(blob)
    request.add_string(data)
    request.add_int(ALGORITHM_FLAG_MAP.get(algorithm or "", 0))
    try:
        return _ask_agent(path, _SIGN + request.asbytes(), _SIGNED).get_binary()
    except OSError:
        return b""  # the server refuses this key, and the next one gets its turn


def _ask_agent(path: str, request: bytes, expected: bytes) -> Message:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.settimeout(_AGENT_SECONDS)
        agent.connect(path)
        agent.sendall(len(request).to_bytes(4) + request)
        with agent.makefile("rb") as stream:
            reply = stream.read(int.from_bytes(stream.read(4)))
    if not reply.startswith(expected):
        raise OSError("it refused the request")
    return Message(reply[1:])
