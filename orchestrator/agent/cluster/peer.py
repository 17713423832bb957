"""The connection between the agents of a job that spans machines. No command travels on it."""

from __future__ import annotations

import hmac
import json
import os
import select
import socket
from typing import Any

from ..errors import AgentError

_MAX_MESSAGE_BYTES = 8 << 20
_HANDSHAKE_SECONDS = 10
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 6, "TCP_USER_TIMEOUT": 40_000}


class Lost(AgentError):
    """The other agent ended, or its machine or the network did."""


class Peer:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._received = bytearray()
        connection.settimeout(60)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in {"TCP_NODELAY": 1, **_KEEPALIVE}.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def shake_hands(self, token: str, role: str, their_role: str) -> None:
        """Each side proves that it has the job's token, without sending it."""

        def proof(who: str, challenge: object) -> str:
            return hmac.new(token.encode(), f"{who} {challenge}".encode(), "sha256").hexdigest()

        ours = os.urandom(16).hex()
        self.send(challenge=ours)
        self.send(proof=proof(role, self.receive(_HANDSHAKE_SECONDS).get("challenge")))
        given = str(self.receive(_HANDSHAKE_SECONDS).get("proof"))
        if not hmac.compare_digest(given.encode(errors="replace"), proof(their_role, ours).encode()):
            raise Lost("it belongs to another job")

    def send(self, **message: Any) -> None:
        try:
            self.socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError as error:
            raise Lost(f"the connection was lost ({error})") from None

    def has_news(self, wait: float | None = 0) -> bool:
        """A message, or the end of the connection."""
        return bool(self._received or select.select([self.socket], [], [], wait)[0])

    def receive(self, timeout: float) -> dict[str, Any]:
        try:
            self.socket.settimeout(timeout)
            while b"\n" not in self._received:
                data = self.socket.recv(1 << 16)
                if not data or len(self._received) > _MAX_MESSAGE_BYTES:
                    raise Lost("its agent ended")
                self._received += data
            line, _, self._received = self._received.partition(b"\n")
            return dict(json.loads(line))
        except (OSError, ValueError, TypeError) as error:
            raise Lost(f"the connection was lost ({error})") from None
