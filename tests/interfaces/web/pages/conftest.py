import pytest

from joulebook.support import clock
from tests.harness import T0


@pytest.fixture
def at(monkeypatch):
    """Stops the clock, at so many seconds after T0."""
    return lambda seconds: monkeypatch.setattr(clock, "now", lambda: (T0 + seconds) * 1000)
