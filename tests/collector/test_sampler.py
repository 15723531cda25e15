import threading
import time

from joulebook_collector.reading import Meter
from joulebook_collector.sampler import Sampler
from joulebook_collector.sensors.base import Sample

from .harness import wait_for


class Ticking:
    """Its counter is the time at which it was asked."""

    def __init__(self, name):
        self.name, self.asked, self.before = name, [], lambda: None

    def read(self, now):
        self.asked.append(now)
        self.before()
        return Sample(meters=[Meter(self.name, "cpu", "test", now)])


def values(sample):
    return [meter.energy_j for meter in sample.meters]


def test_a_failing_sensor_is_null_and_reported():
    bad = Ticking("bad")
    sampler = Sampler([bad, Ticking("good")], deadline_s=10)
    sampler.sample(1)
    bad.before = lambda: 1 / 0
    sample = sampler.sample(2)
    assert values(sample) == [None, 2]
    assert sample.problems[0].what.startswith("the bad sensor failed: ZeroDivisionError")
    bad.before = lambda: None
    assert values(sampler.sample(float("nan"))) == [None, None]
    assert values(sampler.sample(3)) == [3, 3]
    sampler.close()


def test_a_hanging_sensor_is_waited_for_once_and_its_late_answer_is_dropped():
    bad, freed = Ticking("bad"), threading.Event()
    sampler = Sampler([bad, Ticking("good")], deadline_s=0.5)
    sampler.sample(1)
    bad.before = freed.wait
    assert values(sampler.sample(2)) == [None, 2]
    start = time.monotonic()
    assert [values(sampler.sample(now)) for now in range(3, 13)] == [[None, now] for now in range(3, 13)]
    assert time.monotonic() - start < 2.5  # and not ten deadlines
    assert bad.asked == [1, 2]
    freed.set()
    assert wait_for(lambda: values(sampler.sample(20))[0]) == 20
    sampler.close()
