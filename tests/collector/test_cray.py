import errno

import pytest

from joulebook_collector import files
from joulebook_collector.hooks import Event
from joulebook_collector.sensors.base import Sample
from joulebook_collector.sensors.cray import Cray
from joulebook_collector.sensors.overlap import drop_overlaps

from .fake_node import write
from .harness import recording
from .rig import Rig

A0, A1 = "cray/accel0_energy", "cray/accel1_energy"


def test_the_counters_replace_rapl(node):
    for line in recording("cray_pm_counters.constructed.txt").splitlines():
        path, value = line.split(":")
        write(node.root / path.lstrip("/"), value)
    node.add_rapl("intel-rapl:0", "package-0"), node.add_rapl("intel-rapl:0:0", "dram")
    rig = Rig(node)
    rig.read(0)
    node.set_cray(energy=31825, cpu_energy=17010, memory_energy=6920)
    rig.read(10)
    assert rig.gains == {
        "node": ("node", 4100),
        "cray/cpu_energy": ("cpu", 2000),
        "cray/memory_energy": ("memory", 800),
    }


def test_rapl_serves_for_a_part_that_the_blade_does_not_count(node, examine):
    node.set_cray(energy=900, cpu_energy=500, memory_energy=0, accel_energy=0)
    node.add_rapl("intel-rapl:0", "package-0"), node.add_rapl("intel-rapl:0:0", "dram")
    sample = Rig(node).read(0)
    assert ([meter.id for meter in sample.meters], sample.slots) == (
        ["intel-rapl:0:0/dram", "cray/cpu_energy", "node"],
        [],
    )
    assert "package-0 is left out, since cray covers it" in examine()[1]


@pytest.mark.parametrize(
    ("accels", "held", "shares"), [((), A1, None), ((1, 0), A0, None), ((0, 0, 1, 1), A0, {A0: 0.5})]
)
def test_accelerators_are_tied_to_slurm_s_numbers(node, accels, held, shares):
    node.set_cray(accel_energy=30, accel0_energy=10, accel1_energy=20)
    rig = Rig(node, cray_accels=accels)
    rig.read(0, Event("start", "7", 0, ["1"]))
    node.set_cray(accel_energy=3030, accel0_energy=1010, accel1_energy=2020)
    rig.read(10)
    assert rig.gains == {A0: ("gpu", 1000), A1: ("gpu", 2000)}
    assert (rig.job("7")["gpus"], rig.job("7").get("gpu_shares")) == ([held], shares)


def test_a_map_with_an_unknown_counter_numbers_nothing(node):
    node.set_cray(accel0_energy=10)
    sample = Rig(node, cray_accels=(0, 1)).read(0)
    assert (sample.slots, sample.problems[0].remedy) == ([], "choose of [0]")


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_card_with_a_driver_is_not_counted_again(node, vendor):
    node.set_cray(accel0_energy=10)
    node.add_gpu("card") if vendor == "nvidia" else node.add_amd_die("c1", 128, 100)
    card = "card" if vendor == "nvidia" else "AMD-0000:c1:00.0"
    sample = Rig(node).read(0)
    assert ([meter.id for meter in sample.meters], [slot.card for slot in sample.slots]) == ([card], [card])


def test_no_job_is_given_an_accelerator_while_a_driver_is_starting(node, settings):
    node.set_cray(accel0_energy=10)
    sample = Sample(pending=True)
    sample.add(Cray(settings, total=False).read(0))
    drop_overlaps(sample)
    assert sample.slots == []


@pytest.mark.parametrize(("startup", "energy"), [(2, 5000), (1, 50)], ids=["new startup", "fallen"])
def test_a_restart_of_the_counters_is_a_gap(node, startup, energy):
    rig = Rig(node)
    for second, started, joules in [(0, 1, 100), (10, 1, 400), (20, startup, energy), (30, startup, energy + 70)]:
        node.set_cray(startup=started, energy=joules)
        rig.read(second)
    assert rig.energy() == [[0, 300], [None, 0, 70]]


def test_a_set_that_is_updated_halfway_is_read_again(node, monkeypatch):
    node.set_cray(cpu_energy=100, memory_energy=10, freshness=1)
    rig = Rig(node)
    rig.read(0)

    def number(path, real=files.number):
        value = real(path)
        node.set_cray(cpu_energy=300, memory_energy=30, freshness=2)
        return value

    monkeypatch.setattr(files, "number", number)
    rig.read(10)
    assert rig.gains == {"cray/cpu_energy": ("cpu", 200), "cray/memory_energy": ("memory", 20)}


def test_doctor_says_how_to_read_forbidden_counters(node, examine, monkeypatch):
    def read(path, real=files.read):  # file modes would not stop root
        if "pm_counters" in path:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    node.set_cray(energy=900)
    monkeypatch.setattr(files, "read", read)
    status, report = examine()
    assert (status, "may not read cray/energy" in report, "CAP_DAC_READ_SEARCH" in report) == (1, True, True)
