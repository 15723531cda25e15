import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from joulebook.support import clock
from tests.harness import T0
from tests.signing_in import link


@pytest.fixture
def at(monkeypatch):
    """Stops the clock, at so many seconds after T0."""
    return lambda seconds: monkeypatch.setattr(clock, "now", lambda: (T0 + seconds) * 1000)


@pytest.fixture(scope="module")
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def sign_in(books, chromium):
    """Afterwards: no page broke its security policy, or asked anything of another host."""
    contexts, complaints, asked = [], [], []

    def opened(role, name, **options):
        contexts.append(chromium.new_context(base_url=books.url, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(link(books, token=books.token(role, name)))
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    yield opened
    for context in contexts:
        context.close()
    assert [text for text in complaints if "status of 422" not in text] == []
    assert [url for url in asked if not url.startswith(books.url)] == []
