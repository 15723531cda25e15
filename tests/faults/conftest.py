from contextlib import ExitStack
from random import Random

import pytest

from tests.faults.disks import Disk
from tests.faults.processes import SEED, Service


@pytest.fixture
def random(request):
    return Random(f"{SEED} {request.node.name}")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, tmp_path_factory):
    """Starts a service on some books."""
    return lambda books, **env: stack.enter_context(Service(books.env | env, tmp_path_factory.mktemp("service")))


@pytest.fixture
def disk():
    with Disk.made() as disk:
        yield disk
