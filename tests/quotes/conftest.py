import pytest

from tests.harness import T0
from tests.quotes.site import NOW


@pytest.fixture(autouse=True)
def _stopped_clock(monkeypatch):
    monkeypatch.setattr("joulebook.clock.now", lambda: (T0 + NOW) * 1000)
