"""Commands on a remote service."""

import re
from typing import Any, BinaryIO
from urllib.parse import quote

import requests

from joulebook.errors import Invalid, JoulebookError

ENDPOINTS = {
    "apply": ("PUT", "site-file"),
    "fit": ("POST", "fits"),
    "import_jobs": ("POST", "imports/jobs"),
    "import_grid": ("POST", "imports/grid"),
    "grid_status": ("GET", "grid"),
    "grid_fetch": ("POST", "grid/fetch"),
    "runs": ("GET", "runs"),
    "explain": ("GET", "runs/{reference}"),
    "report": ("GET", "report"),
    "meters": ("GET", "meters"),
    "balance": ("GET", "balance"),
    "grant": ("POST", "grants"),
    "member": ("PUT", "members"),
    "create_token": ("POST", "tokens"),
    "tokens": ("GET", "tokens"),
    "revoke_token": ("DELETE", "tokens/{token_id}"),
    "settle": ("POST", "settle"),
    "verify": ("GET", "verify"),
}
LOOPBACK = r"http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/.*)?"
TIMEOUT_S = (10, 3600)  # to connect, and for a large import to be charged


class Remote:
    def __init__(self, url: str, token: str) -> None:
        if not (secure := url.startswith("https://")) and not re.fullmatch(LOOPBACK, url):
            raise Invalid(f"JOULEBOOK_URL: expected https://..., or http://... on this machine, got {url!r}")
        if not (token := token.strip()) or not token.isascii() or not token.isprintable():
            raise Invalid("JOULEBOOK_TOKEN: expected a token beside JOULEBOOK_URL")
        self._url, self._token = url.rstrip("/"), token
        self._session = requests.Session()
        self._session.auth = self._sign  # a header alone would give way to ~/.netrc
        self._session.trust_env = secure  # a proxy would see a plain request's token

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def call(self, operation: str, file: BinaryIO | None = None, /, **fields: Any) -> Any:
        method, path = ENDPOINTS[operation]
        if "{" in path:
            path, fields = path.format_map({k: quote(str(v), safe="") for k, v in fields.items()}), {}
        content: dict[str, Any] = {"params": fields, "data": file} if file or method == "GET" else {"json": fields}
        try:
            reply = self._session.request(
                method, f"{self._url}/v1/{path}", **content, timeout=TIMEOUT_S, allow_redirects=False
            )
            if reply.headers.get("Content-Type") == "application/problem+json":
                raise (Invalid if reply.status_code == 422 else JoulebookError)(reply.json()["detail"])
            if reply.status_code >= 300:
                raise JoulebookError(f"{self._url} answered {reply.status_code} {reply.reason}")
            return reply.json() if reply.content else None
        except requests.exceptions.SSLError as error:
            hint = "for a private authority, set REQUESTS_CA_BUNDLE to its certificate"
            raise JoulebookError(f"cannot trust {self._url}; {hint}. {error}") from None
        except requests.RequestException as error:
            raise JoulebookError(f"no answer from {self._url}: {error}") from None
