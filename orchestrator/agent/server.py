"""The host's end of the link: runs this package's functions for the controller.

A request is a line of JSON, perhaps followed by a body in length-prefixed chunks. A reply is the
marker and a line of JSON, so whatever else the account prints is told apart from it.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import os
import threading
import time
from typing import Any, Callable

from .errors import AgentError, describe
from .lock import boot_identity
from .protocol.record import Json, parse_as, to_json

HEARTBEAT_SECONDS = 2
KEEP_ALIVE = b"\xff" * 4  # in place of a chunk's length, while the controller has nothing to send


class Requests:
    """What the controller sends, and since when more of it has been awaited."""

    awaited_since: float | None = None

    def open(self, descriptor: int) -> None:
        self.descriptor, self._file = descriptor, os.fdopen(descriptor, "rb")

    def line(self) -> bytes:
        return self._await(self._file.readline, -1)

    def read(self, count: int) -> bytes:
        return self._await(self._file.read, count)

    def _await(self, read: Callable[[int], bytes], count: int) -> bytes:
        self.awaited_since = time.monotonic()
        data = read(count)
        self.awaited_since = None
        return data


requests = Requests()


class Body(io.RawIOBase):
    """The chunks of one request as a file. A link that drops is an error, never an early end."""

    def __init__(self) -> None:
        self._left = 0
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._left and not self._ended:
            while (length := self._exactly(4)) == KEEP_ALIVE:
                pass
            self._left = int.from_bytes(length, "big")
            self._ended = not self._left
        data = self._exactly(min(len(buffer), self._left))
        self._left -= len(data)
        buffer[: len(data)] = data
        return len(data)

    def skip_rest(self) -> None:
        buffer = bytearray(1 << 16)
        while self.readinto(buffer):
            pass

    def _exactly(self, count: int) -> bytes:
        data = requests.read(count)
        if len(data) < count:
            raise AgentError("the link dropped during a transfer")
        return data


class Server:
    def __init__(self, marker: str) -> None:
        self._marker = marker
        self._sending = threading.Lock()
        self._working = threading.Event()
        # Whatever we start must neither read our requests nor write into our replies.
        requests.open(os.dup(0))
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def serve(self) -> None:
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        with contextlib.suppress(BrokenPipeError, AgentError):
            self._send({"result": {"identity": boot_identity()}})
            for line in iter(requests.line, b""):
                if line.endswith(b"\n"):
                    self._working.set()
                    reply = self._answer(json.loads(line))
                    self._working.clear()
                    self._send(reply)

    def _answer(self, request: Json) -> Json:
        module, _, name = request["function"].rpartition(".")
        body = Body() if request["body"] else None
        try:
            function = getattr(importlib.import_module(f".{module}", __package__), name)
            arguments = {
                key: parse_as(function.__annotations__[key], function.__module__, value)
                for key, value in request["arguments"].items()
            }
            if body:
                arguments["body"] = io.BufferedReader(body, 1 << 18)
            return {"result": to_json(function(**arguments))}
        except Exception as error:
            return {"error": describe(error)}
        finally:
            if body:
                body.skip_rest()

    def _send_heartbeats(self) -> None:
        with contextlib.suppress(OSError):
            while self._working.wait():
                time.sleep(HEARTBEAT_SECONDS)
                if self._working.is_set():
                    self._send({})

    def _send(self, reply: Json) -> None:
        with self._sending:
            self._replies.write(f"{self._marker}{json.dumps(reply)}\n".encode())
            self._replies.flush()
