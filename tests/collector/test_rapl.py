import errno

import pytest

from joulebook_collector import files

from .fake_node import write
from .fake_service import gain
from .rig import Rig


def test_a_wrap_is_removed(node):
    package = node.add_rapl("intel-rapl:0", "package-0", 262_143_328_850, energy_uj=262_143_000_000)
    rig = Rig(node)
    rig.read(0)
    package.set(671_150)
    rig.read(10)
    assert rig.energy() == [[0, 1]]


@pytest.mark.parametrize("range_uj", [None, 262_143_328_850], ids=["no range", "too far for a wrap"])
def test_a_fall_that_is_no_wrap_is_a_gap(node, range_uj):
    package = node.add_rapl("intel-rapl:0", "package-0", range_uj)
    rig = Rig(node)
    for second, joules in [(0, 9000), (10, 9500), (20, 30), (30, 430)]:
        package.set(joules * 10**6)
        rig.read(second)
    assert rig.energy() == [[0, 500], [None, 0, 400]]


def test_half_an_hour_at_350_w_may_have_wrapped_twice(node):
    package = node.add_rapl("intel-rapl:0", "package-0")
    rig = Rig(node)
    rig.read(0)
    package.add(350 * 1800)
    rig.read(1800)
    package.add(3500)
    rig.read(1810)
    assert rig.energy() == [[None, 0, 3500]]


def test_an_epyc_package_wraps_every_three_minutes_and_loses_nothing(node):
    package = node.add_rapl("intel-rapl:0", "package-0", 65_532_610_987)
    rig = Rig(node)
    for second in range(0, 601, 10):
        rig.read(second)
        package.add(3600)
    assert rig.energy() == [[3600 * n for n in range(61)]]


def test_only_packages_and_dram_count(node):
    zones = {
        node.add_rapl("intel-rapl:0", "package-0"): 100,
        node.add_rapl("intel-rapl:0:0", "core"): 70,
        node.add_rapl("intel-rapl:0:1", "dram"): 20,
        node.add_rapl("intel-rapl:1", "psys"): 180,
        node.add_rapl("intel-rapl-mmio:0", "package-0"): 100,
    }
    rig = Rig(node)
    rig.read(0)
    for zone, joules in zones.items():
        zone.add(joules)
    rig.read(10)
    meters = rig.batches[0]["meters"]
    assert [(meter["kind"], gain(meter["energy_j"])) for meter in meters] == [("cpu", 100), ("memory", 20)]


def test_mmio_serves_where_it_is_alone(node):
    package = node.add_rapl("intel-rapl-mmio:0", "package-0-die-1")
    rig = Rig(node)
    rig.read(0)
    package.add(100)
    rig.read(10)
    assert rig.energy() == [[0, 100]]


def test_a_failed_read_is_bridged_and_spares_the_other_zones(node):
    zones = [node.add_rapl(f"intel-rapl:{n}", f"package-{n}") for n in range(2)]
    rig = Rig(node)
    for second in (0, 10, 20):
        if second == 10:
            (zones[0].path / "energy_uj").write_text("")
        rig.read(second)
        for zone in zones:
            zone.add(100)
    assert (rig.energy(0), rig.energy(1)) == ([[0, None, 200]], [[0, 100, 200]])


def test_a_forbidden_counter_is_listed_with_nulls_and_a_remedy(node, monkeypatch):
    def read(path, real=files.read):  # file modes would not stop root
        if path.endswith("energy_uj"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path)

    monkeypatch.setattr(files, "read", read)
    node.add_rapl("intel-rapl:0", "package-0")
    rig = Rig(node)
    rig.read(0)
    (problem,) = rig.read(10).problems
    assert rig.energy() == [[None, None]]
    assert problem.what.startswith("may not read")
    assert "CAP_DAC_READ_SEARCH" in problem.remedy


def test_a_zone_that_stays_at_zero_is_missing_and_not_free(node):
    node.add_rapl("intel-rapl:0", "package-0", energy_uj=0)
    rig = Rig(node)
    for second in (0, 70, 80):
        rig.read(second)
    assert rig.energy() == [[0, None, None]]


def test_a_leap_forward_is_passed_on_for_the_service_to_set_aside(node):
    package = node.add_rapl("intel-rapl:0", "package-0")
    rig = Rig(node)
    rig.read(0)
    package.add(200_000)
    rig.read(1)
    assert rig.energy() == [[0, 200_000]]


@pytest.mark.parametrize(
    ("vendor", "second_die_uj", "expected_j"),
    [("AuthenticAMD", 0, 2 * 680), ("AuthenticAMD", 777, 4 * 680), ("GenuineIntel", 0, 4 * 680)],
    ids=["mirrored", "distinct", "Intel's happen to be equal"],
)
def test_dies_that_show_one_counter_count_once_for_each_socket(node, vendor, second_die_uj, expected_j):
    write(node.root / "proc/cpuinfo", f"processor\t: 0\nvendor_id\t: {vendor}")
    zones = [
        node.add_rapl(
            f"intel-rapl:{2 * socket + die}", f"package-{socket}-die-{die}", energy_uj=5 + die * second_die_uj
        )
        for socket in range(2)
        for die in range(2)
    ]
    rig = Rig(node)
    rig.read(0)
    for zone in zones:
        zone.add(680)
    rig.read(10)
    assert sum(joules for _, joules in rig.gains.values()) == expected_j
