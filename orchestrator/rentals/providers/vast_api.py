"""vast.ai's REST conventions: the key, rate limits, and the many shapes of an error."""

import os
import re
from pathlib import Path
from typing import Any

import requests

from ...errors import BadInput
from ...files import read_secrets
from ...records import Json
from .. import timeouts
from ..provider import AccountError, CreateLeftBox, ProviderError, Refused, TryAgain
from . import web
from .web import as_number, as_text

TRIES_WHEN_TOO_FAST = 4
LONGEST_PAUSE = 5.0
ACCOUNT_ERRORS = {
    "auth_error": "Check VAST_API_KEY or the key file",
    "insufficient_credit": "Add credit to the account",
    "search_quota_exceeded": "The quota starts again at midnight UTC",
}
TWO_FACTOR_ADVICE = (
    "Log in to vast.ai's console with your second factor, make a new API key there, and use that. "
    "orch does not use the key of `vastai tfa login`, which could expire before a box is destroyed"
)


class Api:
    def __init__(self) -> None:
        self.url = (os.environ.get("VAST_URL") or "https://console.vast.ai").rstrip("/")
        self._key = read_key()
        self.account = web.fingerprint(self.url, self._key)

    def call(self, method: str, path: str, **options: Any) -> Json:
        """For calls that are safe to repeat: waits out short rate limits."""
        for _ in range(TRIES_WHEN_TOO_FAST - 1):
            try:
                return self.call_once(method, path, **options)
            except TryAgain as error:
                if error.seconds > LONGEST_PAUSE:
                    raise
                timeouts.sleep(error.seconds)
        return self.call_once(method, path, **options)

    def call_once(self, method: str, path: str, **options: Any) -> Json:
        response = web.send(method, self.url + path, auth=self._sign, **options)
        body = response.json_object
        if response.status == 200 and body is not None and body.get("success") is not False:
            return body
        raise self._error(method, response, body)

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # Not through `headers`, which an entry in ~/.netrc would override.
        request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _error(self, method: str, response: web.Reply, body: Json | None) -> ProviderError:
        status, fields = response.status, body or {}
        # Only these fields are quoted: others, such as instance_api_key, are secrets.
        parts = [str(fields[name]) for name in ("error", "msg", "detail", "message") if fields.get(name)]
        plain = response.text if body is None and "api_key" not in response.text else ""
        said = as_text((": ".join(parts) or plain).replace(self._key, "[key]")) or "no reason given"
        reason = f"vast.ai answered {status} ({said})"
        if method == "PUT" and (instance := as_instance(fields.get("new_contract"))):
            return CreateLeftBox(reason, instance)
        if status == 401 and "Two Factor Authentication" in said:
            return AccountError(f"{reason}. {TWO_FACTOR_ADVICE}")
        code = "auth_error" if status == 401 else str(fields.get("error"))
        if code in ACCOUNT_ERRORS:
            return AccountError(f"{reason}. {ACCOUNT_ERRORS[code]}")
        if status == 403 and method == "PUT" and ("ask_id" in fields or code == "invalid_args"):
            return Refused(reason)  # about this offer, not about the key
        if status == 403:
            return AccountError(f"{reason}. The key needs the rights misc, instance_read and instance_write")
        if status == 429:
            threshold = re.search(r"threshold=([0-9.]+)", said)
            asked = as_number(response.headers.get("Retry-After") or (threshold and threshold[1]))
            return TryAgain(reason, asked or 3.0)
        if method == "PUT":
            # A create can fail and still make a box, unless the offer is gone.
            refused = status in (404, 410) or "no_such_ask" in said
        else:
            refused = (400 <= status < 500 and status != 408) or (status == 200 and body is not None)
        return Refused(reason) if refused else ProviderError(reason)


def as_instance(value: Any) -> str | None:
    """A reply's field as an instance id. Anything but a number could make a path mean other boxes."""
    return str(value) if re.fullmatch(r"[1-9][0-9]{0,18}", str(value)) else None


def read_key() -> str:
    """The account key. Never the two-factor key: it expires, and clean-up must work unattended."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [config / "vastai" / "vast_api_key", Path.home() / ".vast_api_key"]
    key, source = os.environ.get("VAST_API_KEY", "").strip(), "VAST_API_KEY"
    for path in files:
        if not key and path.exists():
            try:
                key, source = read_secrets(path).strip(), str(path)
            except (OSError, UnicodeError) as error:
                reason = getattr(error, "strerror", error)
                raise BadInput(f"cannot read {path}: {reason}. Fix it, or set VAST_API_KEY") from None
    if not key:
        raise BadInput(f"there is no vast.ai key. Set VAST_API_KEY, or put the key in {files[0]}")
    if not re.fullmatch(r"[!-~]+", key):
        raise BadInput(f"{source} does not hold a vast.ai key. It must be the key alone, on one line")
    return key
