import errno
import os
import shutil

import pytest

from joulebook_collector import files
from joulebook_collector.clock import uptime
from joulebook_collector.hooks import Event
from joulebook_collector.sampler import Sampler
from joulebook_collector.sensors.acpi import Acpi
from joulebook_collector.sensors.amdgpu import AmdGpu

from .fake_node import write
from .harness import ask, wait_for
from .rig import Rig

MI250, MI300A = "0x740c", "0x74a0"
C1, D1 = "AMD-0000:c1:00.0", "AMD-0000:d1:00.0"


def ten_seconds(node, *events, **options):
    rig = Rig(node, **options)
    rig.read(0, *events)
    rig.read(10)
    return rig


@pytest.mark.parametrize("nested", [True, False])
def test_the_acpi_meter_is_read_in_both_layouts(node, settings, nested):
    node.add_power_meter("Dell", 312.5, nested)
    assert ask(Acpi(settings)) == (312.5, [])


def test_an_acpi_meter_that_says_0_is_not_read(node, settings):
    node.add_power_meter("", 0)
    power_w, (problem,) = ask(Acpi(settings))
    assert (power_w, "modprobe acpi_ipmi" in problem.remedy) == (None, True)


def test_two_acpi_meters_are_not_added_up(node, examine):
    node.add_power_meter("a", 100), node.add_power_meter("b", 200)
    assert ten_seconds(node).gains == {}
    assert "2 ACPI meters are left out" in examine()[1]


def test_grace_hopper_counts_each_part_once(node, examine):
    for rail, watts in {"Module": 600, "Grace": 120, "CPU": 80, "SysIO": 5}.items():
        node.add_power_meter(f"{rail} Power Socket 0", watts)
    node.add_power_meter("CPU Power Socket 1", 70), node.add_power_meter("SysIO Power Socket 1", 4)
    gpu = node.add_gpu(counter=False)
    gpu.update(power_w=450)
    assert ten_seconds(node).gains == {
        "Grace Power Socket 0": ("cpu", 1200),
        "memory inside Grace": ("memory", 0),
        "CPU Power Socket 1": ("cpu", 700),
        "SysIO Power Socket 1": ("cpu", 40),
        gpu.uuid: ("gpu", 4500),
    }
    assert "Module Power Socket 0 is left out" in examine()[1]


def test_an_amd_card_is_integrated_between_readings(node):
    card = node.add_amd_die("c1", 128, 100)
    rig = Rig(node)
    (poll,) = rig.read(0).polls
    for second, watts in [(2, 100), (3, 500), (5, 500), (6, 100)]:
        card.draw(watts)
        poll(second)
    rig.read(10)
    assert rig.gains == {C1: ("gpu", 200 + 300 + 1000 + 300 + 400)}


@pytest.mark.parametrize(("order", "card"), [("minor", D1), ("nvml", C1)])
def test_slurm_s_numbers_find_the_amd_card(node, order, card):
    node.add_amd_die("d1", 128, 100), node.add_amd_die("c1", 129, 100)
    assert ten_seconds(node, Event("start", "7", 0, ["0"]), gpu_order=order).job("7")["gpus"] == [card]


@pytest.mark.parametrize("second_die", ["says 0", "has no file", "repeats the first"])
def test_an_mi250_is_one_meter_and_two_of_slurm_s_gpus(node, second_die):
    for minor, (first, second, watts) in enumerate([("c1", "c6", 500), ("d1", "d6", 90)]):
        node.add_amd_die(first, 128 + 2 * minor, watts, MI250)
        die = node.add_amd_die(second, 129 + 2 * minor, watts * (second_die == "repeats the first"), MI250)
        if second_die == "has no file":
            die.path.unlink()
    rig = ten_seconds(node, Event("start", "7", 0, ["1", "2", "3"]))
    assert rig.gains == {C1: ("gpu", 5000), D1: ("gpu", 900)}
    assert (rig.job("7")["gpus"], rig.job("7")["gpu_shares"]) == ([C1, D1], {C1: 0.5})


def test_mi250_dies_are_not_paired_when_one_is_missing(node):
    for minor, bus in enumerate(["c6", "d1", "d6"], 128):
        node.add_amd_die(bus, minor, 100, MI250)
    sample = Rig(node).read(0)
    assert (sample.meters, sample.slots, "lacks one of its two dies" in sample.problems[0].what) == ([], [], True)


def test_an_amd_card_that_goes_is_null_and_keeps_its_number(node):
    lost, _ = node.add_amd_die("c1", 128, 100), node.add_amd_die("d1", 129, 200)
    rig = Rig(node)
    rig.read(0)
    shutil.rmtree(lost.path.parent)
    assert C1 in rig.read(60, Event("start", "7", 0, ["1"])).problems[0].what
    assert (rig.energy(0), rig.energy(1), rig.job("7")["gpus"]) == ([[0, None]], [[0, 12000]], [D1])


def test_a_partitioned_card_is_metered_but_not_numbered(node):
    write(node.add_amd_die("c1", 128, 100, "0x74a1").path.parent / "device/current_compute_partition", "CPX")
    rig = ten_seconds(node, Event("start", "7", 0, ["0"]))
    assert (rig.gains, "gpus" in rig.job("7")) == ({C1: ("gpu", 1000)}, False)


def test_graphics_inside_a_processor_are_left_to_its_package(node):
    node.add_rapl("intel-rapl:0", "package-0")
    write(node.add_amd_die("c1", 128, 100, "0x164e").path.with_name("in1_label"), "vddnb")
    assert list(ten_seconds(node).gains) == ["intel-rapl:0/package-0"]


def test_an_mi300a_s_cpu_and_memory_are_neither_metered_again_nor_left_to_be_estimated(node):
    node.add_rapl("intel-rapl:0", "package-0"), node.set_cray(cpu_energy=5, memory_energy=5)
    write(node.add_amd_die("c1", 128, 100, MI300A).path.with_name("in1_label"), "vddnb")
    inside = {"CPU inside MI300A": ("cpu", 0), "memory inside MI300A": ("memory", 0)}
    assert ten_seconds(node).gains == {C1: ("gpu", 1000), **inside}


@pytest.mark.parametrize(("name", "rails"), [("NVIDIA GH200 480GB", {}), ("Unknown", {"Module": 500, "Grace": 200})])
def test_a_superchip_s_gpu_is_metered_without_its_cpu(node, name, rails):
    for rail, watts in rails.items():
        node.add_power_meter(f"{rail} Power Socket 0", watts)
    gpu = node.add_gpu(name=name)
    gpu.update(power_w=300)
    rig = Rig(node)
    rig.read(0)
    gpu.add(5000)  # the whole module
    rig.read(10)
    assert rig.gains[gpu.uuid] == ("gpu", 3000)
    assert sum(joules for _, joules in rig.gains.values()) == (5000 if rails else 3000)


def test_an_amd_card_that_hangs_spares_the_others(node, settings):
    stuck, _ = node.add_amd_die("c1", 128, 100), node.add_amd_die("d1", 129, 200)
    stuck.path.unlink()
    os.mkfifo(stuck.path)
    sampler = Sampler([AmdGpu(settings)], deadline_s=0.5)
    try:
        assert wait_for(lambda: [m.id for m in sampler.sample(uptime()).meters if m.energy_j is not None]) == [D1]
    finally:
        sampler.close()
        os.close(os.open(stuck.path, os.O_RDWR))


def test_a_suspended_amd_card_is_not_taken_for_a_lack_of_permission(node, monkeypatch):
    def read(path, real=files.read):
        if path.endswith("power1_average"):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return real(path)

    node.add_amd_die("c1", 128, 100)
    monkeypatch.setattr(files, "read", read)
    (problem,) = Rig(node).read(0).problems
    assert problem.remedy.startswith("check its driver")
