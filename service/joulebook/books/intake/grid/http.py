"""Requests to a provider, with limits on time and size. No error message repeats a secret."""

import json
from collections.abc import Mapping
from typing import Any

import requests
import urllib3

from joulebook.support.errors import JoulebookError
from joulebook.support.http import Session, read_body, retry_time, root_cause
from joulebook.support.settings import read_variable

SILENCE_S = 30
REPLY_S = 120
MAX_REPLY = 64 * 2**20


class ProviderError(JoulebookError):
    def __init__(self, message: str, status: int | None = None, retry_at: int = 0) -> None:
        super().__init__(message)
        self.status, self.retry_at = status, retry_at


class Withheld(ProviderError):
    """The account's plan has no values earlier than `before`. The later ones have already been yielded."""

    def __init__(self, refusal: ProviderError, before: int) -> None:
        super().__init__(str(refusal), refusal.status)
        self.before = before


class Http:
    def __init__(self, url: str, zone: str) -> None:
        self._url, self._zone = url.rstrip("/"), zone
        self._secrets: set[str] = set()

    def secret(self, variable: str) -> str:
        """Read a key from the environment. Keys are often sold for one zone, so VARIABLE_ZONE is tried first."""
        own = f"{variable}_{self._zone.replace('-', '_')}"
        if not (value := read_variable(own) or read_variable(variable)) or not value.isprintable():
            raise ProviderError(f"expected {variable} in the environment, as one line of text")
        return self.hide(value)

    def hide(self, secret: str) -> str:
        """Remember a secret, so that `scrub` removes it if the provider repeats it in an error."""
        self._secrets.add(secret)
        return secret

    def scrub(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:500]

    def get(self, path: str, query: Mapping[str, Any] | None = None, headers: Mapping[str, str] | None = None) -> Any:
        where = self._url + path
        try:
            with Session() as session:
                reply = session.get(
                    where,
                    params=query,
                    headers={name: value.encode() for name, value in (headers or {}).items()},
                    timeout=SILENCE_S,
                    stream=True,
                )
                with reply:
                    body = _body(reply)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise ProviderError(f"no answer from {where}: {root_cause(error)}") from None
        try:
            document = json.loads(body)
        except (ValueError, RecursionError):
            document = {"error": "a reply that is not JSON"}
        if reply.status_code != 200 or (isinstance(document, dict) and "error" in document):
            message = f"{where} answered {reply.status_code}: {_complaint(document) or reply.reason}"
            raise ProviderError(message, reply.status_code, retry_time(reply))
        return document


def _body(reply: requests.Response) -> bytearray:
    if (body := read_body(reply, MAX_REPLY, REPLY_S)) is None:
        raise OSError(f"the reply passed {MAX_REPLY // 2**20} MiB or {REPLY_S} s")
    return body


def _complaint(body: Any) -> str:
    """Find the message in an error's body. Each provider nests it in its own way."""
    if not isinstance(body, dict):
        return body if isinstance(body, str) else json.dumps(body)
    return " ".join(_complaint(body[key]) for key in ("error", "message", "detail") if body.get(key))
