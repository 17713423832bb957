"""What the fake providers share: a web server on loopback, and boxes that are real sshds."""

import json
import os
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from . import needs
from .wait import until


class Container:
    """An sshd in a PID namespace of its own, so that whatever runs on it ends with it."""

    def __init__(self, folder, onstart="", env=None):
        needs.root()
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        self.keys = folder / "authorized_keys"
        self.keys.touch()
        self.host_key = folder / "host_key"
        self.change_host_key()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        (folder / "banner").write_text("Welcome to the box.\n")
        (folder / "onstart").write_text(onstart)
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.host_key}\nAuthorizedKeysFile {self.keys}\n"
            f"Banner {folder}/banner\nSetEnv HOME={self.home}\nPidFile none\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nKexAlgorithms curve25519-sha256@libssh.org\n"
        )
        os.makedirs("/run/sshd", exist_ok=True)
        log = folder / "log"
        script = f"sh {folder}/onstart; exec {needs.program('sshd')} -D -f {folder}/config -E {log}"
        self._process = subprocess.Popen(
            ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script],
            env={"PATH": "/usr/bin:/bin", "HOME": str(self.home), **(env or {})},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        until(lambda: log.exists() and "listening" in log.read_text(), what="the box's sshd")
        self.log = log

    def change_host_key(self):
        self.host_key.unlink(missing_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.host_key], check=True)

    def admit(self, public_key):
        with self.keys.open("a") as keys:
            print(public_key, file=keys)

    def end(self):
        self._process.kill()
        self._process.wait()


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: str

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body))


HANG_UP = object()  # as a reply: close the connection and say nothing


class FakeProvider:
    """Subclasses give `route(request) -> (step, handler)`; a handler gives (status, body[, headers]).

    `plays[step]` lists what happens instead at the next calls of a step: a reply, or a function of the
    ordinary handler. `always[step]` does so at every call.
    """

    def __init__(self, folder):
        self.folder = folder
        self.instances = {}
        self.containers = {}
        self.plays = {}
        self.always = {}
        self.requests = []  # (step, request)
        self._lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        with self._lock:
            for container in self.containers.values():
                container.end()
        assert not self._server.crashes

    def calls(self, step):
        return [request for name, request in self.requests if name == step]

    def remove(self, instance):
        del self.instances[instance]
        if instance in self.containers:
            self.containers[instance].end()

    def _answer(self, request):
        def ordinary():
            with self._lock:
                return handler()

        with self._lock:
            step, handler = self.route(request)
            self.requests.append((step, request))
            play = self.plays[step].pop(0) if self.plays.get(step) else self.always.get(step)
        return play(ordinary) if callable(play) else play or ordinary()


def lose_the_reply(ordinary):
    ordinary()
    return HANG_UP


class _Server(ThreadingHTTPServer):
    crashes = ()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # tests kill the caller
            self.crashes += (sys.exception(),)


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), dict(self.headers), body)
        reply = self.server.answer(request)
        if reply is HANG_UP:
            return
        status, content, headers = (*reply, {})[:3]
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass
