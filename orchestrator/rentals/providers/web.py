"""One HTTP request to a provider, and the fields of its reply."""

import hashlib
import math
import re
from typing import Any

import requests
from requests.exceptions import InvalidSchema, InvalidURL, MissingSchema
from urllib3.exceptions import ConnectTimeoutError, NewConnectionError

from ...text import clean
from ..provider import ProviderError, Refused

CONNECT_SECONDS = 10
REPLY_SECONDS = 30


def send(method: str, url: str, timeout: float = REPLY_SECONDS, **options: Any) -> requests.Response:
    """Raises Refused if it was never sent. Follows no redirect, which would repeat the call.

    The errors quote no header or body.
    """
    try:
        return requests.request(
            method, url, timeout=(CONNECT_SECONDS, timeout), allow_redirects=False, **options
        )
    except requests.RequestException as error:
        cause = getattr(error.args[0], "reason", None) if error.args else None
        if isinstance(error, InvalidURL | InvalidSchema | MissingSchema):
            raise Refused(f"{url} is not a web address") from None
        if isinstance(cause, NewConnectionError | ConnectTimeoutError):
            raise Refused(f"cannot connect to {url}") from None
        raise ProviderError(f"no answer from {url} ({type(error).__name__})") from None


def json_object(response: requests.Response) -> dict[str, Any] | None:
    try:
        body = response.json()
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


def fingerprint(url: str, login: str) -> str:
    return hashlib.sha256(f"{url} {login}".encode()).hexdigest()[:12]


def as_number(value: Any) -> float | None:
    """A reply's field as a quantity; None if it is anything else."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and number >= 0 and not isinstance(value, bool) else None


def as_gb(megabytes: Any) -> float | None:
    return (as_number(megabytes) or 0) / 1000 or None


def as_text(value: Any) -> str | None:
    """A reply's field as one printable line. The owners of the machines write some of them."""
    return None if value is None else " ".join(clean(str(value)).split())[:300] or None


def as_routes(*pairs: tuple[Any, Any]) -> tuple[tuple[str, int], ...]:
    """Those of a reply's (address, port) pairs that are safe to hand to ssh."""
    read = [(as_text(address) or "", int(as_number(port) or 0)) for address, port in pairs]
    return tuple(
        (address, port)
        for address, port in read
        if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.:-]*", address) and 0 < port < 65536
    )
