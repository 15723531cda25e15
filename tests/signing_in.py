"""What a browser does to sign in, for tests that need no real one."""

import re
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import requests
from fastapi import APIRouter, Request

from joulebook.interfaces.api.app import create_app
from joulebook.interfaces.web import pages
from joulebook.interfaces.web.render import render
from joulebook.interfaces.web.session import Visitor
from tests import harness
from tests.harness import MACHINE, SITE, toml

SOUTH = toml("[site.south]", SITE) + toml("[machine.s]", MACHINE | {"site": "south", "cluster": "deneb"})


def link(books, *user, token=None):
    return books.url + books.json("login", *user, token=token)["path"]


def open_link(url, browser=None, **options):
    """Press the button on a link's page."""
    form = dict(parse_qsl(urlsplit(url).query))
    return (browser or requests).post(url.partition("?")[0], data=form, allow_redirects=False, timeout=10, **options)


def signed_in(books, *user, token=None):
    browser = requests.Session()
    assert open_link(link(books, *user, token=token), browser).status_code == 303
    return browser


def csrf(page):
    return re.search(r'name="csrf" value="(\w+)"', page.text)[1]


def configure(books, monkeypatch, **variables):
    """Before the service starts: set its JOULEBOOK_ variables, and give it a page that says who is visiting."""
    router = APIRouter()
    router.include_router(pages.router)

    @router.get("/who")
    def page(request: Request, caller: Visitor):
        return render(
            request, "error.html", caller, code=200, title=f"[{caller.name} {caller.role} {caller.site}]", detail=""
        )

    def started(db):
        for name, value in ({"public_url": books.url} | variables).items():
            monkeypatch.setenv(f"JOULEBOOK_{name.upper()}", value)
        with mock.patch.object(pages, "router", router):
            return create_app(db)

    monkeypatch.setattr(harness, "create_app", started)


def visit(books, browser):
    return browser.get(f"{books.url}/who", timeout=10)


def who(books, browser):
    """Name, role and site; or None, if the browser is asked to sign in."""
    page = visit(books, browser)
    assert page.ok, page.text
    return None if "/sign-in" in page.url else re.search(r"<h1>\[(.*)\]</h1>", page.text)[1]
