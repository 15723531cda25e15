"""Reported and estimated energy, and embodied carbon. Every expected value is worked by hand."""

import pytest

from tests.harness import GPUS, KWH, batch, joules, meter, record

H = 3600


def test_what_a_figure_leaves_out_is_estimated(core):
    core.apply(machine=GPUS | {"reported_excludes": ["gpu", "rest"], "rest_w": 60})
    core.record(record(1, 0, H, cores=64, gpus=2, energy_j=300 * H))
    part = core.part(1)
    assert (part["cpu_j"], part["gpu_j"]) == joules((360 * H, 800 * H))
    assert part["reported_share"] == pytest.approx(300 / 1160)


@pytest.mark.parametrize(
    ("machine", "g_an_hour"),
    [
        ({}, 40),
        ({"commissioned": "2027-01-01"}, 40),
        ({"commissioned": "2025-01-02"}, 40),
        ({"commissioned": "2025-01-01"}, (40 + 24) / 2),  # the anniversary falls in the middle of the run
        ({"commissioned": "2020-02-29"}, 40 * 0.6**5),
        ({"commissioned": "2023-01-01", "depreciation": "linear", "lifetime_years": 4}, 25),
        ({"commissioned": "2020-01-01", "depreciation": "linear", "lifetime_years": 4}, 0),
    ],
)
def test_embodied_carbon_is_written_off(core, machine, g_an_hour):
    """A quarter of a 1,752 kg host and one 438 kg card are 876 kg, or 100 g for each hour of a year."""
    core.apply(machine=GPUS | {"embodied_kg": 1752, "gpu_embodied_kg": 438} | machine)
    core.record(record(1, -H, H, cores=16, gpus=1))
    assert core.runs()["1"]["embodied_g"] == pytest.approx(2 * g_an_hour, abs=1e-5)


def test_a_few_readings_that_agree_with_the_figure_change_nothing(core):
    core.apply(machine=GPUS | {"gpus": 4})
    core.send(batch([0, 10], meter("node", [0, 4000])))
    core.record(record(1, 0, 10 * H, cores=64, gpus=4, energy_j=4 * KWH))
    assert core.energies() == joules({"1": 4 * KWH})


def test_a_gap_of_a_second_does_not_take_the_whole_disagreement(core):
    core.apply()
    core.send(batch([0, H - 1], meter("node", [0, 400 * (H - 1)])))
    core.record(record(1, 0, H, cores=64, energy_j=440 * H))
    assert core.energies()["1"] == pytest.approx(400 * H, rel=0.002)
