import pytest

from tests.features.quotes.site import NOW
from tests.harness import T0


@pytest.fixture(autouse=True)
def _stopped_clock(monkeypatch):
    monkeypatch.setattr("joulebook.support.clock.now", lambda: (T0 + NOW) * 1000)
