"""The rules for requests that carry a secret. Nothing here is sent."""

import pytest
import requests

from joulebook.support import http


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("https://books.example/v1", True),
        ("http://localhost:8470", True),
        ("http://127.0.0.1/hook?key=1", True),
        ("http://[::1]:8470/", True),
        ("http://books.example", False),
        ("http://localhost.books.example", False),
        ("http://localhost@books.example", False),
        (r"http://books.example\@localhost", False),
        ("http://localhost:port", False),
        ("https://", False),
        ("localhost", False),
    ],
)
def test_a_secret_goes_only_over_https_or_to_this_machine(url, safe):
    assert http.is_safe(url) == safe


def test_only_https_goes_through_a_proxy_and_neither_gets_the_password_in_netrc(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login me password private")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "elsewhere.example")
    session, proxied = http.Session(), {}
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", "http://proxy.example")
        request = session.prepare_request(requests.Request("GET", f"{scheme}://localhost/"))
        assert "Authorization" not in request.headers
        proxied[scheme] = scheme in session.merge_environment_settings(request.url, {}, None, None, None)["proxies"]
    assert proxied == {"http": False, "https": True}
