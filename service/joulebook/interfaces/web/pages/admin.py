"""Tokens and the audit trail."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from joulebook.books.access import audit, tokens
from joulebook.features.reports.outline import outline
from joulebook.interfaces.web.answers import Answer
from joulebook.interfaces.web.forms import Asked, Posted, parse, submit
from joulebook.interfaces.web.new_names import confirm_if_new
from joulebook.interfaces.web.render import render
from joulebook.interfaces.web.session import Admin, Db, Visitor

router = APIRouter(prefix="/site")
PAGE_SIZE = 50


class Revocation(BaseModel):
    id: int = Field(ge=0, le=tokens.MAX_ID)


def _page(request: Request, db: Db, caller: Visitor, name: str, found: Any, **more: Any) -> Response:
    return render(request, f"site_{name}.html", caller, site=outline(db, caller), found=found, **more)


@router.get("/tokens")
def list_tokens(request: Request, db: Db, caller: Admin, asked: Asked) -> Response:
    found = tokens.page(db, caller, parse(tokens.TokensRequest, asked, limit=4 * PAGE_SIZE))
    return _page(request, db, caller, "tokens", found)


@router.post("/tokens")
def make_token(request: Request, db: Db, caller: Admin, sent: Posted) -> Response:
    def change() -> Answer:
        wanted = parse(tokens.TokenRequest, sent)
        if wanted.role in ("user", "node"):
            at_its_site = replace(caller, site=caller.site or wanted.site)
            confirm_if_new(request, db, at_its_site, wanted.role, "name", wanted.name)
        made = tokens.create(db, caller, wanted)
        return Answer(text=f"Made token {made['id']} for {wanted.name}.", secret=made["token"] or "")

    return submit(request, change, "/site/tokens", adds=True)


@router.post("/tokens/revoke")
def revoke_token(request: Request, db: Db, caller: Admin, sent: Posted) -> Response:
    def change() -> str:
        token_id = parse(Revocation, sent).id
        tokens.revoke(db, caller, token_id)
        return f"Token {token_id} is revoked."

    return submit(request, change, "/site/tokens")


@router.get("/audit")
def trail(request: Request, db: Db, caller: Admin, asked: Asked) -> Response:
    wanted = parse(audit.AuditRequest, asked, limit=PAGE_SIZE)
    found = audit.page(db, caller, wanted)
    return _page(request, db, caller, "audit", found, asked=wanted)
