"""Templates, and what every page has around it."""

from http import HTTPStatus
from importlib import import_module
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from joulebook.access.caller import Caller
from joulebook.web import assets, filters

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

templates = Environment(
    loader=PackageLoader("joulebook.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(filters.FILTERS)
templates.globals.update(assets=assets.ADDRESSES, link=filters.link)


def render(
    request: Request, template: str, caller: Caller | None = None, status: int = 200, **context: Any
) -> HTMLResponse:
    page = templates.get_template(template).render(
        request=request,
        visitor=caller,
        navigation=NAVIGATION.get(caller.role, {}) if caller else {},
        csrf_token=lambda: import_module("joulebook.web.session").csrf_token(request),
        **context,
    )
    return HTMLResponse(page, status)


def error_page(request: Request, status: int, detail: str) -> HTMLResponse:
    return render(request, "error.html", None, status, code=status, title=HTTPStatus(status).phrase, detail=detail)
