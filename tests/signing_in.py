"""What a browser does to sign in, for tests that need no real one."""

import re
from urllib.parse import parse_qsl, urlsplit

import requests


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
