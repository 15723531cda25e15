"""The same tests on the stand-in and, where there is one, on a real card."""

import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pynvml
import pytest

from joulebook_collector.clock import uptime
from joulebook_collector.sensors.nvml import Nvml
from joulebook_collector.settings import Settings

from . import real_gpu
from .fake_nvml import STEP_S
from .fake_service import listings, metered_j
from .harness import CollectorProcess, wait_for
from .rig import read_all


class StandIn:
    seconds = 0.5

    def __init__(self, node):
        self.root, self.env, self._node, self._gpu = node.root, node.env, node, node.add_gpu()
        self.uuid = self._gpu.uuid
        self._gpu.draw(1)

    @contextmanager
    def loaded(self):
        pid = self._node.add_process()
        self._gpu.update(processes=[(pid, 100)])
        self._gpu.draw(300)
        yield
        self._gpu.update(processes=[])
        self._gpu.draw(1)


class Real:
    seconds = 30  # the counter moves in steps of up to 0.1 s, which must be well under 1%
    root, env = Path("/"), None

    def __init__(self, uuid):
        self.uuid = uuid

    @contextmanager
    def loaded(self):
        load = subprocess.Popen(real_gpu.load_command(self.uuid, 600))
        try:
            time.sleep(5)  # to start and to reach a steady power
            yield
            assert load.poll() is None, "the load failed"
        finally:
            load.kill()
            load.wait()


@pytest.fixture(params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def card(request):
    if request.param == "stand-in":
        yield StandIn(request.getfixturevalue("node"))
    else:
        with real_gpu.card_to_ourselves() as uuid:
            yield Real(uuid)


def test_a_loaded_card_s_job_gets_what_its_own_counter_shows(card, service, tmp_path):
    collector = CollectorProcess(tmp_path, service.url, card.root, card.env)
    try:
        collector.start("--interval", card.seconds / 5)
        collector.await_readings()
        collector.prolog(7, "0")
        before_j = real_gpu.energy_j(card.uuid)
        with card.loaded():
            time.sleep(card.seconds)
        time.sleep(2 * STEP_S)  # for the counter's last step under load
        after_j = real_gpu.energy_j(card.uuid)
        collector.epilog(7, "0")
        collector.stop()
    finally:
        collector.kill()
    job = listings(service.batches, "7")[-1]
    assert job["gpus"] == [card.uuid]
    assert after_j - before_j > 20 * card.seconds
    assert metered_j(service.batches, card.uuid, job["start"], job["end"]) == pytest.approx(
        after_j - before_j, rel=0.01
    )


def test_integrated_power_agrees_with_the_counter(card, monkeypatch):
    def unsupported(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def energy_j():
        with monkeypatch.context() as patch:
            patch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", unsupported)
            return next(meter.energy_j for meter in read_all([sensor], uptime()).meters if meter.id == card.uuid)

    def counter_at_its_next_step():
        shown_j = real_gpu.energy_j(card.uuid)
        wait_for(lambda: real_gpu.energy_j(card.uuid) != shown_j)
        return real_gpu.energy_j(card.uuid)

    sensor = Nvml(Settings(root=card.root))
    with card.loaded():
        energy_j()
        before_j, first_j = counter_at_its_next_step(), energy_j()
        for _ in range(10):
            time.sleep(card.seconds / 10)
            energy_j()
        after_j, last_j = counter_at_its_next_step(), energy_j()
        assert last_j - first_j == pytest.approx(after_j - before_j, rel=0.1)


def test_a_loaded_card_shows_its_process_busy(card):
    sensor = Nvml(Settings(root=card.root))
    with card.loaded():
        read_all([sensor], 0)
        time.sleep(card.seconds / 10)
        busy_s = read_all([sensor], 10).gpu_busy_s[card.uuid]
    assert 7 <= max(busy_s.values()) <= 10
