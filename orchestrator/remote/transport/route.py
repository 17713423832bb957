"""The way to a host's sshd, which both transports take."""

import socket
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import Unreachable
from .settings import Settings

_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


@dataclass(frozen=True)
class Route:
    settings: Settings
    timeout: float
    tunnel: list[str]  # a command whose streams lead through the jump hosts; empty without any
    addresses: Sequence[Any] = ()  # from getaddrinfo; empty where that is left to ssh

    @property
    def server(self) -> Hashable:
        """Equal for two names that lead to the same sshd."""
        by_name = self.settings.where, self.settings.expand("proxyjump"), self.settings.expand("proxycommand")
        return frozenset(address[-1] for address in self.addresses) or by_name


def look_up(settings: Settings) -> list[Any]:
    family = _FAMILIES.get(settings.get("addressfamily"), socket.AF_UNSPEC)
    try:
        return socket.getaddrinfo(settings.hostname, settings.port, family, socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise Unreachable(
            f"cannot resolve {settings.hostname}: {getattr(error, 'strerror', error)}. Check `address`.",
            transient=isinstance(error, OSError) and error.errno != socket.EAI_NONAME,
        ) from None
