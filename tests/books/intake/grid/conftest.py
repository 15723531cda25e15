import pytest

from joulebook.books.intake.grid.providers import PROVIDERS
from joulebook.support import clock
from tests.books.intake.grid.providers import KEY, PASSWORD, USER, Providers, when


@pytest.fixture
def providers(monkeypatch):
    server = Providers()
    server.server.start()
    for name, provider in PROVIDERS.items():  # so that a test that forgets its URL still stays on loopback
        monkeypatch.setattr(provider, "url", server.feed(name)["url"])
    for name, value in {"ELECTRICITY_MAPS_TOKEN": KEY, "WATTTIME_USER": USER, "WATTTIME_PASSWORD": PASSWORD}.items():
        monkeypatch.setenv(f"JOULEBOOK_{name}", value)
    yield server
    server.server.stop()
    server.server.check_handler_errors()  # a limit was broken


@pytest.fixture
def set_clock(monkeypatch):
    def set_(time):
        monkeypatch.setattr(clock, "now", lambda: clock.instant(when(time)))

    return set_
