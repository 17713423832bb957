"""A real sshd on loopback, and a relay whose link can be cut or frozen."""

import contextlib
import functools
import getpass
import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path


def keygen(path, kind="ed25519", passphrase=""):
    bits = ["-b", "2048"] if kind == "rsa" else []
    subprocess.run(["ssh-keygen", "-q", "-t", kind, *bits, "-N", passphrase, "-f", path], check=True)
    return Path(path)


def public(key):
    """`type base64`, as known_hosts and authorized_keys take it."""
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


def _program():
    return shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@functools.cache
def _no_penalties():
    """Tests fail to log in on purpose, for which sshd 9.8 and later would block loopback."""
    return ["PerSourcePenalties no"] if b"persourcepenalties" in Path(_program()).read_bytes() else []


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Sshd:
    """Under `.config`, every name reaches this sshd, on any port that leads to it.

    `options` are further sshd_config lines, and `env` further variables of its sessions.
    """

    ALIAS = "orch-test-sshd"

    def __init__(self, folder, options=(), env=None, host_key_types=("ed25519",)):
        self.folder = Path(folder).absolute()
        self.home = self.folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.user = getpass.getuser()
        self.key = keygen(self.folder / "key")
        self.host_keys = [keygen(self.folder / f"host-{kind}", kind) for kind in host_key_types]
        self.authorized_keys = self.folder / "authorized_keys"
        self.known_hosts = self.folder / "known_hosts"
        self.config = self.folder / "ssh_config"
        self.log = self.folder / "sshd.log"
        self.authorize(self.key)
        self.known_hosts.write_text(f"{self.ALIAS} {public(self.host_keys[0])}\n")
        self.port = None
        self._options, self._env = list(options), {"HOME": self.home, **(env or {})}
        self._process = None

    def authorize(self, key):
        with self.authorized_keys.open("a") as file:
            file.write(public(key) + "\n")

    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def start(self):
        """After `stop`, it comes back on the same port."""
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        pid_file, port = self.folder / "sshd.pid", self.port
        for _ in range(5):  # another test may take the port first
            self.port = port or free_port()
            self._write_configs(pid_file)
            pid_file.unlink(missing_ok=True)
            argv = [_program(), "-D", "-f", self.folder / "sshd_config", "-E", self.log]
            self._process = subprocess.Popen(argv, stdin=subprocess.DEVNULL)
            while self._process.poll() is None:
                if pid_file.exists():
                    return self
                time.sleep(0.01)
        raise RuntimeError(f"sshd did not start: {self.log.read_text() if self.log.exists() else ''}")

    def stop(self):
        """Stops listening; open connections go on."""
        self._process.terminate()
        self._process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def _write_configs(self, pid_file):
        server = [
            *self._options,
            *_no_penalties(),
            f"ListenAddress 127.0.0.1:{self.port}",
            *(f'HostKey "{key}"' for key in self.host_keys),
            f'AuthorizedKeysFile "{self.authorized_keys}"',
            f'PidFile "{pid_file}"',
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in self._env.items()),
            "KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org",
            "StrictModes no",
            "UsePAM no",
            "PermitUserRC no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        ]
        client = [
            "Host *",
            "HostName 127.0.0.1",
            f"Port {self.port}",
            f"User {self.user}",
            f'IdentityFile "{self.key}"',
            "IdentitiesOnly yes",
            "IdentityAgent none",
            f"HostKeyAlias {self.ALIAS}",
            f'UserKnownHostsFile "{self.known_hosts}"',
            "GlobalKnownHostsFile /dev/null",
            "StrictHostKeyChecking yes",
            "UpdateHostKeys no",
        ]
        (self.folder / "sshd_config").write_text("\n".join(server) + "\n")
        self.config.write_text("\n  ".join(client) + "\n")


class Relay:
    """Forwards its own `.port` to `port`, from the moment it is made until `close`."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        self._sockets = set()
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def busy(self):
        """Whether a connection is open."""
        return bool(self._sockets)

    def cut(self):
        """Drops the open connections; new ones work."""
        for sock in list(self._sockets):
            _shut(sock)

    def freeze(self):
        """Nothing passes, on open or new connections, until `resume`."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def close(self):
        """New connections are refused."""
        _shut(self._listener)
        self._listener.close()
        self.cut()
        self.resume()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                self._sockets.add(near)
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        self._flowing.wait()
        with near, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            self._sockets.add(far)
            for sock in (near, far):
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=[far, near], daemon=True)
            back.start()
            self._pump(near, far)
            back.join()
            self._sockets.discard(far)
        self._sockets.discard(near)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        _shut(source)
        _shut(sink)


def _shut(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
