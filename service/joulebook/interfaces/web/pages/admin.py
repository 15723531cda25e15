"""Grants, tokens and the audit trail."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from joulebook.books.access import audit, tokens
from joulebook.books.ledger import grants
from joulebook.features.reports.outline import outline
from joulebook.interfaces.web.forms import REFUSALS, Asked, Posted, parse, submit
from joulebook.interfaces.web.render import render
from joulebook.interfaces.web.session import Admin, Db, Visitor
from joulebook.support.quantities import amount

router = APIRouter(prefix="/site")
PAGE_SIZE = 50


class Revocation(BaseModel):
    id: int = Field(ge=0, le=tokens.MAX_ID)


def _page(request: Request, db: Db, caller: Visitor, name: str, found: Any, **more: Any) -> Response:
    return render(request, f"site_{name}.html", caller, site=outline(db, caller), found=found, **more)


@router.get("/grants")
def list_grants(request: Request, db: Db, caller: Admin, asked: Asked) -> Response:
    found = grants.page(db, caller, parse(grants.GrantsRequest, asked, project=None, limit=PAGE_SIZE))
    return _page(request, db, caller, "grants", found, sent=asked)


@router.post("/grants")
def give(request: Request, db: Db, caller: Admin, sent: Posted) -> Response:
    def change() -> str:
        given = grants.grant(db, caller, parse(grants.GrantRequest, sent))
        done = f"Granted {amount(given['amount'], given['unit'], 12)} to {given['project']}."
        return " ".join([done, *(f"Note: {note}." for note in given["notes"])])

    return submit(request, change, "/site/grants", lambda: list_grants(request, db, caller, sent))


@router.get("/tokens")
def list_tokens(request: Request, db: Db, caller: Admin, asked: Asked) -> Response:
    return _tokens(request, db, caller, asked)


@router.post("/tokens")
def make_token(request: Request, db: Db, caller: Admin, sent: Posted) -> Response:
    """The new secret is shown in this reply and never stored, so there is no redirect."""
    try:
        secret = tokens.create(db, caller, parse(tokens.TokenRequest, sent))["token"]
    except REFUSALS as error:
        request.state.refusal = str(error)
        return _tokens(request, db, caller, sent)
    return _tokens(request, db, caller, {}, secret)


@router.post("/tokens/revoke")
def revoke_token(request: Request, db: Db, caller: Admin, sent: Posted) -> Response:
    def change() -> str:
        tokens.revoke(db, caller, token_id := parse(Revocation, sent).id)
        return f"Token {token_id} is revoked."

    return submit(request, change, "/site/tokens", lambda: _tokens(request, db, caller, {}))


def _tokens(request: Request, db: Db, caller: Visitor, sent: dict[str, str], secret: str | None = None) -> Response:
    found = tokens.page(db, caller, parse(tokens.TokensRequest, sent, limit=4 * PAGE_SIZE))
    return _page(request, db, caller, "tokens", found, sent=sent, secret=secret)


@router.get("/audit")
def trail(request: Request, db: Db, caller: Admin, asked: Asked) -> Response:
    return _page(
        request, db, caller, "audit", audit.page(db, caller, parse(audit.AuditRequest, asked, limit=PAGE_SIZE))
    )
