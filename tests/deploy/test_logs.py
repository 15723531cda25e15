"""The log is JSON, and no secret reaches it."""

import json
import logging
import re
import sys
from base64 import b64encode

import pytest
import requests
from sqlalchemy import make_url
from werkzeug import Response

from joulebook.interfaces.cli import logs
from tests.books.intake.grid.providers import Server
from tests.collector.harness import wait_for
from tests.deploy.conftest import service
from tests.harness import batch, meter, record, toml
from tests.signing_in import open_link


@pytest.fixture
def echo():
    """The URL of a provider that fails, and repeats all that it was sent."""
    server = Server("127.0.0.1", threaded=True)
    server.expect_request(re.compile(".*")).respond_with_handler(
        lambda request: Response(json.dumps({"error": f"{request.url} {dict(request.headers)}"}), 500)
    )
    with server:
        yield server.url_for("")


def test_a_busy_and_failing_service_logs_no_secret_and_no_person(books, echo):
    env = {
        "JOULEBOOK_ELECTRICITY_MAPS_TOKEN": "maps-key-1234",
        "JOULEBOOK_OIDC_CLIENT_SECRET": "oidc-secret-1234",
        "JOULEBOOK_METRICS_TOKEN": "metrics-token-1234",
        "JOULEBOOK_WEBHOOK_SECRET": "whsec_" + b64encode(b"k" * 24).decode(),
    }
    secrets = [*env.values(), "hook-path-1234", "db-password-1234", "oidc-code-1234", "jb_" + "x" * 43]
    env |= {"JOULEBOOK_WEBHOOK_URL": f"{echo}hook-path-1234", "JOULEBOOK_PUBLIC_URL": "http://127.0.0.1"}
    env |= {"JOULEBOOK_OIDC_ISSUER": echo, "JOULEBOOK_OIDC_CLIENT_ID": "c", "JOULEBOOK_OIDC_LOGIN_CLAIM": "sub"}
    if not books.db.sqlite:
        url = make_url(books.db_url)
        secrets += [password := url.password or "db-password-1234"]
        env["JOULEBOOK_DB"] = url.update_query_dict({"password": password}).render_as_string(hide_password=False)
    feed = toml("[[feed]]", {"zone": "FR", "provider": "electricity-maps", "url": echo})
    books.apply(machine={"nodes": "localhost"}, more=feed)
    books.import_jobs(record(1, 0, 3600, user="lovelace"))
    secrets += [admin := books.token("admin"), image := books.token("enrol")]

    with service(books, "serve", "--port=0", "--settle-every=0.1", "--log-level=debug", **env) as served:

        def call(method, path, token=admin, **options):
            headers = {"Authorization": f"Bearer {token}"}
            return requests.request(method, served.url + path, headers=headers, timeout=60, **options)

        secrets += [node := call("POST", "/v1/enrolments", image, json={"node": "localhost"}).json()["token"]]
        assert call("POST", "/v1/readings", node, json=batch([0, 1], meter("node", [0, 1]), node="localhost")).ok
        assert call("GET", "/v1/report?user=lovelace", "jb_" + "x" * 43).status_code == 401
        assert call("GET", "/v1/runs/lovelace").status_code == 404
        link = books.json("login", "lovelace")["path"]
        assert call("GET", link).ok
        secrets += [link.partition("=")[2], *open_link(served.url + link).cookies.values()]
        call("GET", "/sign-in/oidc"), call("GET", "/sign-in/oidc/callback?code=oidc-code-1234&state=s")
        assert call("POST", "/v1/messages/test", json={"user": "lovelace"}).status_code < 500
        wait_for(lambda: "feed failed" in served.log.read_text())
        counted = call("GET", "/metrics", env["JOULEBOOK_METRICS_TOKEN"]).text

    written = served.log.read_text()
    assert [secret for secret in [*secrets, "lovelace"] if secret in served.banner + written] == []
    lines = [json.loads(line) for line in written.splitlines()]
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    said = {(line["message"], line.get("route") or line.get("node"), line.get("status")) for line in lines}
    assert said >= {("started", None, None), ("enrolled", "localhost", None), ("stopped", None, None)}
    assert said >= {("refused", "/v1/runs/{reference}", 404), ("answered", "/sign-in/link", 303)}
    assert "the identity provider failed" in written
    assert float(re.search(r'log_messages_total{level="error"} (.+)', counted)[1]) >= 1


@pytest.mark.parametrize("as_json", [True, False])
@pytest.mark.parametrize(
    ("quoted", "kept"),
    [
        ("token jb_" + "Ab-_9" * 9, "token jb_***"),
        ("Authorization: Basic YWRhOmh1bnRlcjIyMg== sent", "Authorization: Basic *** sent"),
        ("GET /sign-in/link?code=Ab-_9&x=1", "GET /sign-in/link?code=***&x=1"),
        ("postgresql://me:p@ss@db:5432/books", "postgresql://me:***@db:5432/books"),
        ("[parameters: ('lovelace', 'secret')]", "[parameters: ***"),
        ("535 no such password: hunter22", "535 no such password: ***"),
        ("https://host:8470/v1 is a@b", "https://host:8470/v1 is a@b"),
    ],
)
def test_what_a_library_or_an_exception_quotes_is_cleaned(monkeypatch, as_json, quoted, kept):
    monkeypatch.setenv("JOULEBOOK_SMTP_PASSWORD", "hunter22")
    try:
        raise ValueError(quoted)
    except ValueError:
        made = logging.makeLogRecord({"msg": "%s", "args": (quoted,), "exc_info": sys.exc_info()})
    made.name, made.levelname, made.facts = "library", "ERROR", {"why": quoted}
    assert logs.Formatter(as_json).format(made).count(kept) == 3


def test_nobody_else_s_text_starts_a_line():
    made = logging.LogRecord("joulebook", logging.INFO, "", 0, "a\nforged\x1b[0m line", None, None)
    assert logs.Formatter(False).format(made).endswith(" INFO joulebook: a forged [0m line")
