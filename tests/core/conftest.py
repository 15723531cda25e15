import pytest

from tests.core.arithmetic import Core


@pytest.fixture
def core():
    return Core()
