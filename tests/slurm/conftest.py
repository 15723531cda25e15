import pytest

from tests.slurm.cluster import Cluster


@pytest.fixture
def cluster(slurm, monkeypatch):
    cluster = Cluster(slurm)
    monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    try:
        yield cluster
    finally:
        cluster.clear()
