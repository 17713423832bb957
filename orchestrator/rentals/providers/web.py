"""One HTTP request to a provider, and the fields of its reply."""

import hashlib
import json
import math
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import requests
from requests.exceptions import InvalidSchema, InvalidURL, MissingSchema
from urllib3.exceptions import ConnectTimeoutError, NewConnectionError

from ...text import clean
from .. import timeouts
from ..provider import NotSent, ProviderError

CONNECT_SECONDS = 10
REPLY_SECONDS = 30
LONGEST_REPLY_BYTES = 20_000_000


@dataclass
class Reply:
    status: int
    headers: Mapping[str, str]
    cookies: requests.cookies.RequestsCookieJar
    text: str

    @property
    def json_object(self) -> dict[str, Any] | None:
        try:
            body = json.loads(self.text)
        except (ValueError, RecursionError):
            return None
        return body if isinstance(body, dict) else None


def send(method: str, url: str, timeout: float | None = None, **options: Any) -> Reply:
    """The whole reply, within `timeout`. Follows no redirect, which would repeat the call.

    The errors quote no header or body.
    """
    seconds = timeout or REPLY_SECONDS
    outcome: list[Reply | Exception] = []
    done = threading.Event()

    def fetch() -> None:
        try:
            outcome.append(_fetch(method, url, seconds, options))
        except Exception as error:
            outcome.append(_explain(error, url))
        done.set()

    timeouts.check()
    # In a thread, because the timeout of requests starts again with every byte and covers no name lookup.
    threading.Thread(target=fetch, daemon=True).start()
    if not timeouts.wait(done, seconds):
        raise ProviderError(f"no whole answer from {url} within {seconds:g} s")
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def _fetch(method: str, url: str, seconds: float, options: dict[str, Any]) -> Reply:
    end, body = time.monotonic() + seconds, bytearray()
    with requests.request(
        method, url, timeout=(CONNECT_SECONDS, seconds), allow_redirects=False, stream=True, **options
    ) as response:
        for chunk in response.iter_content(4096):
            body += chunk
            if len(body) > LONGEST_REPLY_BYTES or time.monotonic() > end:
                raise ProviderError(f"the answer from {url} does not end")
        return Reply(response.status_code, response.headers, response.cookies, body.decode(errors="replace"))


def _explain(error: Exception, url: str) -> ProviderError:
    if isinstance(error, ProviderError):
        return error
    cause = getattr(error.args[0], "reason", None) if error.args else None
    if isinstance(error, InvalidURL | InvalidSchema | MissingSchema):
        return NotSent(f"{url} is not a web address")
    if isinstance(cause, NewConnectionError | ConnectTimeoutError):
        return NotSent(f"cannot connect to {url}")
    return ProviderError(f"no answer from {url} ({type(error).__name__})")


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
        for address, port in dict.fromkeys(read)
        if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.:-]*", address) and 0 < port < 65536
    )
