"""The user whom a trusted proxy names in a header."""

from fastapi import Request

from joulebook.books.access.enrolment import address
from joulebook.interfaces.web.sign_in_settings import SignInSettings, listed
from joulebook.support.errors import Forbidden


def user(request: Request, settings: SignInSettings) -> str:
    return _header(request, settings, settings.proxy_header)


def groups(request: Request, settings: SignInSettings) -> list[str]:
    return listed(_header(request, settings, settings.proxy_groups_header))


def _header(request: Request, settings: SignInSettings, name: str | None) -> str:
    """Read a header, but only if the connection comes from a trusted proxy."""
    if not name or not request.client:
        return ""
    peer = address(request.client.host)
    if not any(peer in network for network in settings.proxy_addresses):
        return ""
    first, *more = request.headers.getlist(name) or [""]
    if more:
        raise Forbidden(f"{name} came twice; the proxy must replace the browser's, and not add to it")
    return first.encode("latin-1").decode(errors="replace")
