"""Signing in, by a one-time link, an identity provider or a proxy; and signing out."""

import re
import secrets
from contextlib import nullcontext, suppress
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection

from joulebook.books.access import identities, parties, sessions
from joulebook.books.access.caller import Caller
from joulebook.interfaces.web import sign_in_oidc as oidc
from joulebook.interfaces.web import sign_in_proxy as proxy
from joulebook.interfaces.web.render import render
from joulebook.interfaces.web.session import SESSION, Db, Visitor, bound_to, cookie, same_origin, set_cookie, settings
from joulebook.support.errors import Forbidden, NotFound

router = APIRouter(include_in_schema=False)

FLOW, FLOW_S = "joulebook-oidc", 900


def _local(path: str) -> str:
    """The path if it is on this site, or else "/". Browsers take `//host` and `/\\host` for another site."""
    return path if re.fullmatch(r"/(?![/\\])[!-~]{0,1000}", path) else "/"


def _start(request: Request, conn: Connection, site: str, person_id: int, login: str, groups: list[str]) -> str:
    """Start a session. The login gives a staff role only if the provider vouches for it and it is the person's own.

    Both are needed, because users may edit a claim after it was bound, and one site's admin can join anyone's login to
    their own.
    """
    config = settings(request)
    role = config.role_of(login if identities.holder(conn, site, login) == person_id else "", groups)
    name = parties.names(conn, "user", [person_id])[person_id]
    who = Caller(name, role, site=None if role == "user" else config.staff_site, person_id=person_id)
    return sessions.start(conn, who, config.lifetime_ms, bound_to(request))


def _signed_in(request: Request, db: Db, secret: str, back: str) -> Response:
    if earlier := cookie(request):
        sessions.end(db, earlier, bound_to(request))
    response = RedirectResponse(_local(back), 303)
    set_cookie(request, response, SESSION, secret)
    return response


@router.get("/sign-in")
def sign_in(request: Request, db: Db, next: str = "/", signed_out: bool = False) -> Response:
    config = settings(request)
    named = proxy.user(request, config)
    if named and not signed_out:
        login, groups = config.login_in(named), proxy.groups(request, config)
        with db.write() as conn:
            site = identities.login_site(conn, config.sign_in_site)
            person_id = identities.by_login(conn, site, login, config.role_of(login, groups))
            secret = _start(request, conn, site, person_id, login, groups)
        return _signed_in(request, db, secret, next)
    way_in = "/sign-in" if named else config.oidc_issuer and f"/sign-in/oidc?next={quote(_local(next), safe='')}"
    return render(request, "sign_in.html", way_in=way_in, signed_out=signed_out)


@router.get(sessions.LINK_PATH)
def show_link(request: Request, db: Db, code: str = "") -> Response:
    """Chat and mail programs fetch a link to preview it, so only the button uses it up."""
    return render(request, "sign_in_link.html", who=sessions.linked(db, code), code=code)


@router.post(sessions.LINK_PATH, dependencies=[Depends(same_origin)])
def use_link(request: Request, db: Db, code: Annotated[str, Form()] = "") -> Response:
    return _signed_in(request, db, sessions.use_link(db, code, settings(request).lifetime_ms, bound_to(request)), "/")


async def _has_provider(request: Request) -> None:
    if not settings(request).oidc_issuer:
        raise NotFound("this site has no identity provider")


@router.get("/sign-in/oidc", dependencies=[Depends(_has_provider)])
def to_provider(request: Request, next: str = "/") -> Response:
    secret = secrets.token_urlsafe(32)
    response = RedirectResponse(oidc.authorization_url(settings(request), secret), 303)
    set_cookie(request, response, FLOW, f"{secret}.{quote(_local(next), safe='')}", FLOW_S)
    return response


@router.get(oidc.CALLBACK, dependencies=[Depends(_has_provider)])
def from_provider(request: Request, db: Db) -> Response:
    config = settings(request)
    flow, _, back = cookie(request, FLOW).partition(".")
    claims = oidc.claims(config, flow, request.query_params)
    identity, groups = (claims["iss"], claims["sub"]), oidc.groups(config, claims)
    with db.write() as conn:
        site = identities.login_site(conn, config.sign_in_site)
        person_id, login = identities.bound(conn, *identity), ""
        with suppress(Forbidden) if person_id else nullcontext():
            login = oidc.login(config, claims)
        if person_id is None:
            person_id = identities.by_login(conn, site, login, config.role_of(login, groups))
            identities.bind(conn, *identity, site, person_id)
        secret = _start(request, conn, site, person_id, login, groups)
    response = _signed_in(request, db, secret, unquote(back))
    set_cookie(request, response, FLOW, "")
    return response


@router.post("/sign-out")
def sign_out(request: Request, db: Db, _: Visitor) -> Response:
    sessions.end(db, cookie(request), bound_to(request))
    response = RedirectResponse("/sign-in?signed_out=true", 303)
    set_cookie(request, response, SESSION, "")
    return response
