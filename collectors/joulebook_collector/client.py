"""Requests to the service, with the node's token."""

from __future__ import annotations

import ipaddress
import json
import re
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from . import files
from .settings import Settings, SetupError

TIMEOUT_S = (5, 30)  # to connect, to answer


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_url(url: str, allow_plain_http: bool) -> None:
    try:
        # Parse the address as requests does, so that the host checked is the host contacted.
        parts = urlsplit(requests.Request("GET", url).prepare().url or "")
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
        raise SetupError("--url: expected an address such as https://joulebook.example.org")
    if parts.scheme == "http" and not (allow_plain_http or _is_loopback(parts.hostname)):
        raise SetupError(
            f"--url: plain http would show the token to the network on its way to {parts.hostname}; "
            "use https, or accept that with --allow-plain-http"
        )


def http_date(text: str) -> float | None:
    parsed = parsedate_tz(text)
    return mktime_tz(parsed) if parsed else None


def json_object(reply: requests.Response) -> dict[str, Any]:
    """The reply's JSON object; empty if, say, a proxy answered with a page."""
    try:
        found = reply.json()
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def describe(reply: requests.Response) -> str:
    problem = json_object(reply)
    return f"{reply.status_code} {problem.get('detail') or problem.get('title') or reply.reason}"[:500]


def session(ca_file: Path | None) -> requests.Session:
    made = requests.Session()
    made.verify = str(ca_file) if ca_file else True
    made.trust_env = False  # so that no proxy variable or .netrc file can see or replace the credentials
    return made


class Client:
    def __init__(self, settings: Settings) -> None:
        if not settings.url or not settings.token_file:
            raise SetupError("reaching the service takes both --url and --token-file")
        _check_url(settings.url, settings.allow_plain_http)
        if settings.ca_file and not settings.ca_file.exists():
            raise SetupError(f"--ca-file: {settings.ca_file} does not exist")
        self._url = settings.url.rstrip("/")
        self._token_file = settings.token_file
        self._node = settings.node
        self._enrolled: str | None = None  # in memory only, so that it never gets into an image
        self.has_enrolled = False
        self._token()
        self._session = session(settings.ca_file)

    def post_readings(self, body: bytes) -> requests.Response:
        return self._request("POST", "/v1/readings", body)

    def whoami(self) -> requests.Response:
        return self._request("GET", "/v1/whoami")

    def enrol(self, dry_run: bool = False) -> requests.Response:
        """Use the image's token to get one for this node, which is then used until the service refuses it."""
        reply = self._request("POST", "/v1/enrolments", json.dumps({"node": self._node, "dry_run": dry_run}).encode())
        if reply.status_code == 201:
            self._enrolled, self.has_enrolled = json_object(reply).get("token"), True
        return reply

    def hang_up(self) -> None:
        """Close the connection, so that thousands of nodes do not each hold one between pushes."""
        self._session.close()

    def _request(self, method: str, path: str, body: bytes | None = None) -> requests.Response:
        headers = {"Authorization": f"Bearer {self._enrolled or self._token()}", "Content-Type": "application/json"}
        reply = self._session.request(
            method, self._url + path, data=body, headers=headers, timeout=TIMEOUT_S, allow_redirects=False
        )
        if reply.status_code == 401:
            self._enrolled = None
        return reply

    def _token(self) -> str:
        """The file is read for each request, so that a new token needs no restart."""
        try:
            token = files.read_text(self._token_file)
        except OSError as error:
            raise SetupError(f"--token-file: cannot read {self._token_file}: {error.strerror}") from None
        if not re.fullmatch(r"[!-~]+", token):
            raise SetupError(f"--token-file: expected {self._token_file} to hold the token alone")
        return token
