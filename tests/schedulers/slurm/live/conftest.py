import pytest

from tests.harness import Books
from tests.schedulers.slurm.live.cluster import Cluster


@pytest.fixture
def books(tmp_path):
    """On one database: these tests wait for Slurm, and what they store is tested on both elsewhere."""
    books = Books(f"sqlite:///{tmp_path}/books.db", tmp_path)
    books.db.migrate()
    yield books
    books.close()


@pytest.fixture
def cluster(slurm):
    cluster = Cluster(slurm)
    try:
        yield cluster
    finally:
        cluster.clear()
