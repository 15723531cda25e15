"""The user whom a trusted proxy names in a header."""

from ipaddress import IPv6Address, ip_address

from fastapi import Request

from joulebook.interfaces.web.sign_in_settings import Settings, listed
from joulebook.support.errors import Forbidden


def user(request: Request, settings: Settings) -> str:
    return _header(request, settings, settings.proxy_header)


def groups(request: Request, settings: Settings) -> list[str]:
    return listed(_header(request, settings, settings.proxy_groups_header))


def _header(request: Request, settings: Settings, name: str | None) -> str:
    """Empty unless the connection itself is from the proxy."""
    if not name or not request.client:
        return ""
    peer = ip_address(request.client.host)
    peer = (isinstance(peer, IPv6Address) and peer.ipv4_mapped) or peer
    if not any(peer in network for network in settings.proxy_addresses):
        return ""
    first, *more = request.headers.getlist(name) or [""]
    if more:
        raise Forbidden(f"{name} came twice; the proxy must replace the browser's, and not add to it")
    return first.encode("latin-1").decode(errors="replace")
