import pytest

from joulebook_collector.sensors.file_meter import file_meter
from joulebook_collector.settings import FileMeter

from .fake_node import write
from .fake_service import metered_j
from .harness import ask
from .rig import Rig


def test_a_power_is_scaled(tmp_path):
    write(tmp_path / "dpu", "425 dW")
    assert ask(file_meter(FileMeter("dpu0", 0.1, "W", str(tmp_path / "dpu")))) == (42.5, [])


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        pytest.param([1000, 1000, 9000], [[0, 0, 8]], id="moves rarely"),
        pytest.param([1000, 3000, 500, 1500], [[0, 2], [None, 0, 1]], id="reset"),
        pytest.param([1000, "", "nan", "-1", "n/a", 6000], [[0, None, None, None, None, 5]], id="rubbish"),
        pytest.param([0] * 8, [[0] * 6 + [None] * 2], id="dead"),
    ],
)
def test_an_energy_is_scaled(node, tmp_path, contents, expected):
    rig = Rig(node, file_meters=[FileMeter("nic0", 0.001, "J", str(tmp_path / "nic"))])
    for index, content in enumerate(contents):
        write(tmp_path / "nic", content)
        rig.read(10 * index)
    assert rig.energy() == expected


@pytest.mark.parametrize("unit", ["W", "J"])
def test_doctor_names_a_file_that_is_not_there(examine, tmp_path, unit):
    status, report = examine(file_meters=[FileMeter("dpu0", 1, unit, str(tmp_path / "absent"))])
    assert (status, str(tmp_path / "absent") in report, "check --file-meter" in report) == (1, True, True)


def test_the_option_reaches_the_service(collector, service, tmp_path):
    counter = tmp_path / "0000:3b:00.0/energy"
    write(counter, 1_000_000)
    collector.start("--file-meter", f"nic0:1e-6J:{counter}")
    write(counter, 26_000_000)
    collector.stop()
    assert (metered_j(service.batches, "file/nic0"), service.batches[0]["meters"][0]["kind"]) == (25, "other")
