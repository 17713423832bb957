"""What the fake providers share: a web server on loopback, and boxes that are real sshds."""

import itertools
import json
import os
import re
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from . import needs
from .sshd import free_port
from .wait import until

# sshd checks each folder above authorized_keys, and refuses /tmp. So a box's home is mounted here, in the
# box's own mount namespace, where it is also root's home in /etc/passwd.
_HOME = "/run/sshd/home"


class Container:
    """An sshd in PID and mount namespaces of its own, so that whatever runs on it ends with it."""

    def __init__(self, folder, onstart="", env=None):
        needs.root()
        self.home = folder / "home"
        self.keys = self.home / ".ssh" / "authorized_keys"
        for path in (folder, self.home, self.keys.parent):
            path.mkdir(0o755, parents=True)
        self.keys.touch(0o600)
        self.host_key = folder / "host_key"
        self.change_host_key()
        (folder / "banner").write_text("Welcome to the box.\n")
        (folder / "onstart").write_text(onstart)
        passwd = Path("/etc/passwd").read_text()
        (folder / "passwd").write_text(re.sub(r"(?m)^(root:(?:[^:]*:){4})[^:]*", rf"\1{_HOME}", passwd))
        os.makedirs("/run/sshd", exist_ok=True)
        self.log = folder / "log"
        assert any(self._start(folder, env or {}) for _ in range(5)), self.log.read_text()

    def _start(self, folder, env):
        """False if another test took the port first."""
        self.port = free_port()
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.host_key}\n"
            f"StrictModes yes\nBanner {folder}/banner\nPidFile none\nUsePAM no\nPermitUserRC no\n"
            "PasswordAuthentication no\nKexAlgorithms curve25519-sha256@libssh.org\n"
        )
        script = (
            f"mount -t tmpfs -o mode=755 none /run/sshd && mkdir {_HOME} && mount --bind {self.home} {_HOME} "
            f"&& mount --bind {folder}/passwd /etc/passwd && [ ~root = {_HOME} ] || exit; "
            f"sh {folder}/onstart; exec {needs.program('sshd')} -D -f {folder}/config -E {self.log}"
        )
        self.log.write_text("")
        self._process = subprocess.Popen(
            ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script],
            env={"PATH": "/usr/bin:/bin", "HOME": _HOME, **env},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        until(
            lambda: "Server listening" in self.log.read_text() or self._process.poll() is not None,
            what="the box's sshd",
        )
        return self._process.poll() is None

    def change_host_key(self):
        self.host_key.unlink(missing_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.host_key], check=True)

    def admit(self, public_key):
        with self.keys.open("a") as keys:
            print(public_key, file=keys)

    def spoil_keys(self, how):
        """What users of vast.ai have found."""
        if how == "unwritten":
            self.keys.write_text("")
        elif how == "owner":
            os.chown(self.keys, 1234, 1234)
        else:
            {"mode": self.keys, "folder": self.keys.parent, "home": self.home}[how].chmod(0o777)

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
DRIP = object()  # as a reply: a body that comes a byte at a time, and never ends


class FakeProvider:
    """Subclasses give `route(request) -> (step, handler)`; a handler gives (status, body[, headers]).

    `plays[step]` lists what happens instead at the next calls of a step: a reply, or a function of the
    ordinary handler. `always[step]` does so at every call.
    """

    def __init__(self, folder):
        self.folder = folder
        self.instances = {}
        self.labels = {}  # of every instance that there has been
        self.containers = {}
        self.plays = {}
        self.always = {}
        self.requests = []  # (step, request)
        self.touched = []  # the id of each instance that a call tried to destroy or give a key
        self.lock = threading.RLock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        with self.lock:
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
            with self.lock:
                return handler()

        with self.lock:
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
        if reply is DRIP:
            self.send_response(200)
            self.end_headers()
            for byte in itertools.chain([b"{"], itertools.repeat(b" ")):
                if self.server.socket.fileno() < 0:
                    return
                self.wfile.write(byte)
                time.sleep(0.2)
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
