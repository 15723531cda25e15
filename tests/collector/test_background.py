"""Slow meters: their arithmetic on a scripted clock, and the choice of one for the node."""

import threading

import pytest

from joulebook_collector.clock import uptime
from joulebook_collector.reading import Meter
from joulebook_collector.sensors.background import Background, HeldPower, Source
from joulebook_collector.sensors.base import Fault, Sample
from joulebook_collector.sensors.node import NodeMeter

from .harness import ask, wait_for

SOURCE = Source("bmc", "node", "test", "mend it")


@pytest.fixture
def held():
    held = HeldPower(SOURCE)
    held.begin(0)
    held.answer(0, 100)
    return held


def value(held, now):
    (meter,) = held.read(now).meters
    return meter.energy_j, meter.epoch


def test_the_last_power_holds_until_the_next_answer(held):
    assert value(held, 4) == (400, 0)
    held.answer(6, 300)
    assert value(held, 7) == (400 + 2 * 200 + 300, 0)


@pytest.mark.parametrize(("length_s", "latency_s", "error"), [(3, 0.1, 0.02), (10, 2, 0.08), (600, 2, 0.002)])
def test_a_job_between_two_regular_answers_gets_its_own_power(held, length_s, latency_s, error):
    before_j, _ = value(held, 5)
    held.edge(5)
    while (now := held.due + latency_s) < 5 + length_s:
        held.answer(now, 500)
    after_j, epoch = value(held, 5 + length_s)
    assert (after_j - before_j, epoch) == (pytest.approx(500 * length_s, rel=error + 1e-9), 0)


def test_a_job_that_no_answer_falls_in_is_a_gap_and_not_idle_power(held):
    held.edge(5)
    assert value(held, 5.5) == (550, 0)
    assert value(held, 8) == (None, 1)


def test_answers_are_asked_for_less_often_as_a_job_goes_on(held):
    held.edge(1)
    pauses = []
    for now in (2, 21, 1001):
        held.answer(now, 100)
        pauses.append(held.due - now)
    assert pauses == [0.5, 2, 10]


@pytest.mark.parametrize("power_w", [0, -5, float("nan"), float("inf")])
def test_no_power_is_a_gap_that_is_not_bridged(held, power_w):
    held.answer(10, power_w)
    assert value(held, 11) == (None, 1)
    held.answer(12, 100)
    assert value(held, 13) == (100, 1)


def test_a_meter_that_hangs_goes_stale(held):
    assert value(held, 15) == (1500, 0)
    assert held.read(16).problems == [("cannot read the bmc meter: it is too slow to answer", "mend it")]


def test_a_job_does_not_cut_short_the_wait_after_a_wrong_password(held):
    held.fail(10, Fault("refused", wait_s=300))
    held.edge(11)
    assert held.due == 310


def test_reading_does_not_wait_for_the_answer():
    freed = threading.Event()
    meter = Background(SOURCE, lambda: freed.wait() and 250)
    assert meter.read(uptime()).pending
    freed.set()
    assert ask(meter) == (250, [])


class Scripted:
    def __init__(self, name, *values):
        self.name, self.values = name, list(values)

    def read(self, now):
        return Sample(meters=[Meter(self.name, "node", self.name, self.values.pop(0))])


def test_the_next_node_meter_stands_in_only_while_the_better_one_fails():
    node = NodeMeter([Scripted("best", 10, None, None, 40), Scripted("next", 500, 510)])
    assert [tuple(meter) for now in range(4) for meter in node.read(now).meters] == [
        ("node", "node", "best", 10, 1),
        ("node", "node", "next", 500, 2),
        ("node", "node", "next", 510, 2),
        ("node", "node", "best", 40, 3),
    ]


def test_a_slow_stand_in_is_no_longer_asked_once_the_better_one_is_back():
    node = NodeMeter([Scripted("best", None, 10), Background(SOURCE._replace(id="spare"), lambda: 250)])
    node.read(uptime())
    (asker,) = [thread for thread in threading.enumerate() if thread.name == "spare-asker"]
    node.read(uptime())
    assert wait_for(lambda: not asker.is_alive())
