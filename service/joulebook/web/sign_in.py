"""Signing in and out."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse

from joulebook.access import sessions
from joulebook.web.render import render
from joulebook.web.session import SESSION, Db, Visitor, cookie, same_origin, set_cookie, settings

router = APIRouter(include_in_schema=False)


def _local(path: str) -> str:
    """A path of ours; browsers take `//host` and `/\\host` for another site."""
    return path if re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", path) else "/"


def _signed_in(request: Request, db: Db, secret: str, back: str) -> Response:
    if earlier := cookie(request):
        sessions.end(db, earlier)
    response = RedirectResponse(_local(back), 303)
    set_cookie(request, response, SESSION, secret)
    return response


@router.get("/sign-in")
def sign_in(request: Request, next: str = "/", signed_out: bool = False) -> Response:
    return render(request, "sign_in.html", way_in=None, signed_out=signed_out)


@router.get(sessions.LINK_PATH)
def show_link(request: Request, db: Db, code: str = "") -> Response:
    """Chat and mail programs fetch a link to preview it, so only the button uses it up."""
    return render(request, "sign_in_link.html", who=sessions.linked(db, code), code=code)


@router.post(sessions.LINK_PATH, dependencies=[Depends(same_origin)])
def use_link(request: Request, db: Db, code: Annotated[str, Form()] = "") -> Response:
    return _signed_in(request, db, sessions.use_link(db, code, settings(request).lifetime_ms), "/")


@router.post("/sign-out")
def sign_out(request: Request, db: Db, _: Visitor) -> Response:
    sessions.end(db, cookie(request))
    response = RedirectResponse("/sign-in?signed_out=true", 303)
    set_cookie(request, response, SESSION, "")
    return response
