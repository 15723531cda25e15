"""Where browsers find the service."""

import os
import re

from joulebook.support.errors import Invalid


def public_url() -> str | None:
    """JOULEBOOK_PUBLIC_URL, spelled as a browser spells an origin."""
    if not (url := os.environ.get("JOULEBOOK_PUBLIC_URL", "").strip()):
        return None
    if not (parts := re.fullmatch(r"(https?)://([\w.-]+|\[[\da-f:]+\])(:\d+)?/?", url.lower())):
        raise Invalid(f"JOULEBOOK_PUBLIC_URL: expected https://HOST or https://HOST:PORT, with no path, got {url!r}")
    scheme, host, port = parts.groups("")
    return f"{scheme}://{host}{'' if (scheme, port) in (('https', ':443'), ('http', ':80')) else port}"
