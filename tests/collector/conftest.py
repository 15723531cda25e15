import dataclasses

import pytest

from joulebook_collector import doctor
from joulebook_collector.settings import Settings

from . import fake_nvml
from .fake_node import FakeNode
from .fake_service import TOKEN, FakeService
from .harness import CollectorProcess


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real NVIDIA card")


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = FakeNode(tmp_path / "root")
    fake_nvml.install(node.root, monkeypatch.setattr)
    return node


@pytest.fixture
def service():
    with FakeService() as service:
        yield service


@pytest.fixture
def settings(tmp_path, node, service):
    token_file = tmp_path / "token"
    token_file.touch(mode=0o600)
    token_file.write_text(TOKEN)
    paths = {"spool": tmp_path / "spool", "run_dir": tmp_path / "run", "token_file": token_file}
    return Settings(url=service.url, node="n1", root=node.root, **paths)


@pytest.fixture
def examine(settings, capsys, monkeypatch):
    """Runs `doctor` with some settings changed, and gives its status and report."""
    monkeypatch.setattr(doctor, "SPAN_S", 0.01)
    return lambda **changes: (doctor.doctor(dataclasses.replace(settings, **changes)), capsys.readouterr().out)


@pytest.fixture
def collector(tmp_path, node, service):
    collector = CollectorProcess(tmp_path, service.url, node.root, node.env)
    yield collector
    collector.kill()
