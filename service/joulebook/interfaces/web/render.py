"""Templates, and what every page has around it."""

from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from fastapi import Request
from fastapi.responses import HTMLResponse

from joulebook.books.access.caller import Caller
from joulebook.core.accounting import states
from joulebook.interfaces.web import assets, filters, session
from joulebook.interfaces.web.forms import NOTICE
from joulebook.support.templates import environment

NAVIGATION = {
    "user": {"Mine": "/", "Runs": "/runs", "Projects": "/projects", "Plan a job": "/plan", "Messages": "/messages"},
    "billing": {"Billing": "/billing", "Projects": "/projects"},
    "admin": {
        "Site": "/site",
        "Runs": "/runs",
        "Projects": "/projects",
        "Plan a job": "/plan",
        "Billing": "/billing",
        "What-if": "/whatif",
    },
}

templates = environment(__package__, "templates", *filters.FILTERS)
templates.globals.update(assets=assets.ADDRESSES, states=states, link=filters.link, run_link=filters.run_link)


def render(
    request: Request, template: str, caller: Caller | None = None, status: int = 200, **context: Any
) -> HTMLResponse:
    """Render a page. Above its content, it says what the last form did or why that form was refused."""
    done, refusal = unquote(session.cookie(request, NOTICE)), getattr(request.state, "refusal", None)
    page = templates.get_template(template).render(
        request=request,
        visitor=caller,
        navigation=NAVIGATION.get(caller.role, {}) if caller else {},
        csrf_token=lambda: session.csrf_token(request),
        form_done=done,
        form_refusal=refusal,
        **context,
    )
    response = HTMLResponse(page, 422 if refusal else status)
    if done:
        session.set_cookie(request, response, NOTICE, "")
    return response


def error_page(request: Request, status: int, detail: str) -> HTMLResponse:
    caller, request.state.refusal = getattr(request.state, "caller", None), None
    return render(request, "error.html", caller, status, code=status, title=HTTPStatus(status).phrase, detail=detail)
