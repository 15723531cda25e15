"""The few static files, held in memory. Each URL has a hash of the content, so a browser may cache it for good."""

import hashlib
from importlib.resources import files

from fastapi import APIRouter, Response

from joulebook.support.errors import NotFound

router = APIRouter()

_static = files("joulebook.interfaces.web") / "static"
_STYLE = (_static / "style.css").read_bytes() + (files("joulebook.support") / "charts.css").read_bytes()
ASSETS = {
    "style.css": (_STYLE, "text/css"),
    "icon.svg": ((_static / "icon.svg").read_bytes(), "image/svg+xml"),
}
ADDRESSES = {name: f"/static/{name}?v={hashlib.sha256(data).hexdigest()[:10]}" for name, (data, _) in ASSETS.items()}


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in ASSETS:
        raise NotFound("there is no such file")
    data, media_type = ASSETS[name]
    return Response(data, media_type=media_type, headers={"Cache-Control": "public, max-age=31536000, immutable"})
