import pytest

from tests.signing_in import signed_in


@pytest.fixture
def sign_in(books, chromium):
    """Opens a page in a new session. No page may break its security policy, or ask anything of another host."""
    contexts, complaints, asked = [], [], []

    def opened(role, name, path="/", **options):
        contexts.append(chromium.new_context(base_url=books.url, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: asked.append(request.url))
        cookies = signed_in(books, token=books.token(role, name)).cookies.items()
        contexts[-1].add_cookies([{"name": key, "value": value, "url": books.url} for key, value in cookies])
        assert page.goto(path).ok
        return page

    yield opened
    for context in contexts:
        context.close()
    assert [text for text in complaints if "status of 422" not in text] == []
    assert [url for url in asked if not url.startswith(books.url)] == []
