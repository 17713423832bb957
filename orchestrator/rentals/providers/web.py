"""One HTTP request to a provider, keeping "it was never sent" apart from "the reply was lost"."""

import hashlib
from typing import Any

import requests
from requests.exceptions import InvalidSchema, InvalidURL, MissingSchema
from urllib3.exceptions import ConnectTimeoutError, NewConnectionError

from ..provider import ProviderError, Refused

CONNECT_SECONDS = 10
REPLY_SECONDS = 30


def send(method: str, url: str, timeout: float = REPLY_SECONDS, **options: Any) -> requests.Response:
    """Follows no redirect, which would repeat the call. The errors quote no header or body."""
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
