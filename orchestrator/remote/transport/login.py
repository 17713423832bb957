"""From an open wire to a logged-in connection, through fabric."""

import logging
from typing import Any

import fabric
import paramiko

from ...errors import Unreachable
from .base import USE_OPENSSH, printable
from .identities import Identity
from .known_hosts import HostKeys
from .settings import Settings
from .wire import Wire

WINDOW_BYTES = 4 * 1024 * 1024
_NEVER = 1e6  # paramiko's own timeouts; the caller's one alarm covers the whole login

# Its threads log a traceback for each dropped link. We report the cause ourselves.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class Login(paramiko.MissingHostKeyPolicy):
    """Stands in for the three things that paramiko lets a caller choose: transport, host keys and auth."""

    def __init__(self, settings: Settings, identities: list[Identity], problems: list[str]) -> None:
        self._settings, self._identities, self._problems = settings, identities, problems
        self._host_keys = HostKeys(settings)

    def over(self, wire: Wire) -> fabric.Connection:
        settings = self._settings
        connection = fabric.Connection(
            settings.hostname,
            user=settings.user,
            port=settings.port,
            # Empty, because `ssh -G` has read the config already, and fabric misreads parts of it.
            # One each, because a connection writes to its config, and not in a thread-safe way.
            config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
            connect_kwargs={"sock": wire, "transport_factory": self._transport, "auth_strategy": self},
        )
        connection.client.set_missing_host_key_policy(self)  # it has loaded none, so every key comes here
        try:
            connection.open()
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise Unreachable(f"{settings.where}: {printable(str(error))}; {USE_OPENSSH}.") from None
        return connection

    def _transport(self, wire: Any, **options: Any) -> paramiko.Transport:
        transport = paramiko.Transport(wire, default_window_size=WINDOW_BYTES, **options)
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = _NEVER
        choices = transport.get_security_options()
        choices.key_types = self._host_keys.algorithms(tuple(choices.key_types))
        choices.ciphers = sorted(choices.ciphers, key=lambda name: "gcm" not in name)  # one pass, no MAC
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        self._host_keys.verify(key.get_name(), key.asbytes())

    def authenticate(self, transport: paramiko.Transport) -> None:
        user, problems = self._settings.user, list(self._problems)
        refused: list[str] = []
        offers: list[Identity | None] = [*self._identities] or [None]  # some servers ask for no key
        for identity in offers:
            try:
                further = transport.auth_publickey(user, identity) if identity else transport.auth_none(user)
            except paramiko.BadAuthenticationType as error:
                problems.append(f"the server accepts only {printable(', '.join(error.allowed_types))}")
                break
            except (paramiko.SSHException, EOFError, OSError):
                if not transport.is_active():
                    if len(refused) < 2:
                        raise
                    problems.append("it hung up after too many keys (name one with `identity_file`)")
                    break
                refused += [identity.label] if identity else []
                continue
            if transport.is_authenticated():
                return
            problems.append(f"the server also asks for {printable(', '.join(further))}")
        if refused or not self._identities:
            problems.insert(0, f"it did not accept {', '.join(refused)}" if refused else "no usable key")
        raise Unreachable(
            f"login refused for {user} at {self._settings.where}: {'; '.join(problems)}. "
            f"Check `user` and your keys. If `{self._settings.ssh_line}` works, {USE_OPENSSH}."
        )
