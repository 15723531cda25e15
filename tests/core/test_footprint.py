"""Reported and estimated energy, carbon, and the six tariffs. Every expected value is worked by hand."""

import pytest

from tests.databases import briefly_on
from tests.harness import GPUS, KWH, batch, iso, joules, meter, record

pytestmark = briefly_on("sqlite")
H = 3600


def test_an_estimate_uses_cpu_time_where_there_is_any(books):
    books.apply(machine=GPUS)
    books.import_jobs(
        record(1, 0, H, cpu_s=4 * H), record(2, 0, H), record(3, 0, H, gpus=1), record(4, 0, 0, cpu_s=0.4)
    )
    assert books.energies() == joules({"1": (20 + 30) * H, "2": 80 * H, "3": 480 * H, "4": 3})
    assert {run["quality"] for run in books.runs().values()} == {"estimated"}


def test_zero_or_empty_energy_is_not_measured(books):
    books.apply()
    books.import_jobs(record(1, 0, H, energy_j=0), record(2, 0, H, energy_j=""), record(3, 0, H, energy_j=123))
    assert books.energies() == joules({"1": 80 * H, "2": 80 * H, "3": 123})
    assert books.runs()["3"]["reported_share"] == 1


def test_a_node_wide_figure_counts_for_whole_nodes_and_caps_the_rest(books):
    books.apply()
    figures = {1: (64, 300), 2: (32, 300), 3: (16, 300), 4: (64, 1e9)}
    books.record(*(record(id, 0, H, cores=cores, energy_j=w * H, node_wide=True) for id, (cores, w) in figures.items()))
    assert books.energies() == joules({"1": 300 * H, "2": 300 * H, "3": 160 * H, "4": 640 * H})
    assert [run["quality"] for run in books.runs().values()] == ["reported", *["estimated"] * 3]


def test_what_a_figure_leaves_out_is_estimated(books):
    books.apply(machine=GPUS | {"reported_excludes": ["gpu", "rest"], "rest_w": 60})
    books.import_jobs(record(1, 0, H, cores=64, gpus=2, energy_j=300 * H))
    part = books.part(1)
    assert (part["cpu_j"], part["gpu_j"]) == joules((360 * H, 800 * H))
    assert part["reported_share"] == pytest.approx(300 / 1160)


def test_meters_come_first_and_the_figure_fills_what_they_miss(books):
    books.apply(machine=GPUS | {"gpus": 1})
    books.send(batch([0, H], meter("gpu", [0, 300 * H])), batch([0, H], meter("node", [0, 450 * H]), node="n2"))
    books.record(*(record(n, 0, H, nodes=f"n{n}", cores=64, gpus=1, energy_j=700 * H) for n in (1, 2)))
    assert books.energies() == joules({"1": 700 * H, "2": 450 * H})
    assert books.runs()["1"]["metered_share"] == pytest.approx(3 / 7)


@pytest.mark.parametrize("step", [H, 1000])
def test_carbon_is_weighted_by_when_energy_was_drawn(books, step):
    books.apply(machine={"cpu_tdp_w": 4000})
    books.send(batch([0, step, 2 * step], meter("node", [0, KWH, 4 * KWH])))
    books.record(record(1, 0, 2 * step, cores=64))
    assert books.runs()["1"]["operational_g"] == pytest.approx(400)
    books.import_grid((0, step, 100), (step, 2 * step, 400))
    assert books.runs()["1"]["operational_g"] == pytest.approx(1300)


def test_an_estimated_gap_is_priced_at_its_own_time(books):
    books.apply(site={"pue": 1.5})
    books.import_grid((0, H, 100), (H, 5 * H, 400))
    books.send(batch([0, H], meter("node", [0, 0.3 * KWH])))
    books.record(record(1, 0, 5 * H, cores=64))
    assert books.runs()["1"]["operational_g"] == pytest.approx(1.5 * (0.3 * 100 + 4 * 0.64 * 400))


def test_a_gap_in_the_series_takes_the_fallback_and_is_marked(books):
    books.apply()
    books.import_grid((0, H, 0))
    books.import_jobs(record(1, 0, 4 * H, energy_j=4 * KWH))
    part = books.part(1)
    assert (part["operational_g"], part["fallback_share"]) == pytest.approx((300, 0.75))
    assert part["intensity_sources"] == "fallback: the site's figure; rows.csv (lifecycle)"


def test_offline_the_countrys_yearly_mean_serves(books):
    """Ember, through Our World in Data: the United States emitted 383.5 g/kWh in 2024, the last year given."""
    books.apply(site={"zone": "US-TEX-ERCO", "intensity_g_per_kwh": None})
    books.import_jobs(record(1, 0, H, energy_j=KWH))
    assert books.runs()["1"]["operational_g"] == pytest.approx(383.5, abs=0.11)


def test_which_of_conflicting_intensities_counts(books):
    books.apply()
    books.record(record(1, 0, H, energy_j=KWH))

    def after(value, **fields):
        books.post(
            "intensities",
            {"zone": "fr", "values": [{"start": iso(0), "end": iso(H), "g_per_kwh": value, **fields}]},
        )
        return books.runs()["1"]["operational_g"]

    assert after(900, basis="marginal") == 100
    assert after(20, basis="direct") == 20
    assert after(30, estimated=True) == 30
    assert after(40, revised_at=iso(2 * H)) == 40
    assert after(50, revised_at=iso(H)) == 40
    assert after(60, estimated=True) == 40
    assert after(70, revised_at=iso(3 * H), source="other") == 70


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
def test_embodied_carbon_is_written_off(books, machine, g_an_hour):
    """A quarter of a 1,752 kg host and one 438 kg card are 876 kg, or 100 g for each hour of a year."""
    books.apply(machine=GPUS | {"embodied_kg": 1752, "gpu_embodied_kg": 438} | machine)
    books.import_jobs(record(1, -H, H, cores=16, gpus=1))
    assert books.runs()["1"]["embodied_g"] == pytest.approx(2 * g_an_hour, abs=1e-5)


# Two hours on 16 cores and one card: 0.5 kWh, 560 W of TDP, 60 g operational and 80 g embodied.
CHARGES = {
    "eba": (1.2 * (0.5 + 0.5 * 1.12) / 2, "EBA-kWh"),
    "cba": (140, "gCO2e"),
    "energy": (0.6, "kWh"),
    "runtime": (32 + 2 * 10, "core-h"),
    "peak": (2 * (500 + 9000), "GFLOPS-h"),
    "cost": (0.6 * 0.25 + 140e-6 * 200, "EUR"),
}


@pytest.mark.parametrize("method", CHARGES)
def test_the_six_tariffs(books, method):
    books.apply(
        site={"pue": 1.2, "price_per_kwh": 0.25, "currency": "EUR"},
        machine=GPUS | {"embodied_kg": 1752, "gpu_embodied_kg": 438, "cpu_gflops": 2000, "gpu_gflops": 9000},
        tariffs=[{"method": method, "beta": 0.5, "gpu_weight": 10, "carbon_price_per_t": 200}],
    )
    books.import_jobs(record(1, 0, 2 * H, cores=16, gpus=1, energy_j=0.5 * KWH))
    run = books.runs()["1"]
    assert (run["charge"], run["unit"]) == pytest.approx(CHARGES[method])
    for other, charge in books.part(1)["methods"].items():
        assert (charge["amount"], charge["unit"]) == pytest.approx(CHARGES[other])
    assert f"{run['charge']:,g} {run['unit']}" in books.ok("explain", 1)


def test_the_tariff_in_force_at_the_start_is_charged_and_overrides_win(books):
    day = 24 * H
    books.apply(
        site={"timezone": "Europe/Paris"},
        tariffs=[
            {"from": "2025-12-01", "method": "runtime", "qos_factors": {"scavenger": 0}},
            {"from": "2026-01-02", "method": "energy", "partition_factors": {"fast": 2}},
            {"project": "biology", "method": "cba"},
            {"site": "north", "from": "2026-01-05", "method": "eba"},
        ],
    )
    jobs = {
        "early": (-100 * day, {}),
        "scavenger": (0, {"qos": "scavenger"}),
        "before midnight": (day - H - 1, {}),
        "after midnight": (day - H, {"partition": "fast"}),
        "project": (9 * day, {"project": "biology"}),
        "site": (9 * day, {}),
    }
    books.import_jobs(*(record(id.replace(" ", "-"), t, t + H, **fields) for id, (t, fields) in jobs.items()))
    assert [(run["charge"], run["unit"]) for run in books.runs().values()] == [
        *[(8, "core-h"), (0, "core-h"), (8, "core-h")],
        *[(0.16, "kWh"), (8, "gCO2e"), (0.08, "EBA-kWh")],
    ]


def test_a_run_on_two_machines_pays_each_ones_figures(books):
    other = '[machine.small]\nsite="north"\ncluster="vega"\nnodes="s1"\ncores=16\ncpu_tdp_w=100\n'
    books.apply(machine={"nodes": "n[1-9]"}, more=other)
    books.import_jobs(record(1, 0, H, nodes="n[1-2],s1", cores=144))
    assert books.energies() == joules({"1": 1380 * H})
    rows = books.json("report", "--by", "machine")["rows"]
    assert [(row["machine"], row["runs"], row["core_hours"]) for row in rows] == [
        ("m", 1, 128),
        ("small", 0, 16),
    ]


def test_a_suspended_job_does_not_pay_for_the_one_that_took_its_node(books):
    books.apply()
    books.record(record(1, 0, 10 * H, cores=64, elapsed_s=H, energy_j=5 * KWH, node_wide=True))
    assert books.energies() == joules({"1": 0.5 * KWH})


def test_a_few_readings_that_agree_with_the_figure_change_nothing(books):
    books.apply(machine=GPUS | {"gpus": 4})
    books.send(batch([0, 10], meter("node", [0, 4000])))
    books.record(record(1, 0, 10 * H, cores=64, gpus=4, energy_j=4 * KWH))
    assert books.energies() == joules({"1": 4 * KWH})


def test_a_gap_of_a_second_does_not_take_the_whole_disagreement(books):
    books.apply()
    books.send(batch([0, H - 1], meter("node", [0, 400 * (H - 1)])))
    books.record(record(1, 0, H, cores=64, energy_j=440 * H))
    assert books.energies()["1"] == pytest.approx(400 * H, rel=0.002)


def test_a_monthly_mean_does_not_replace_an_hours_value(books):
    books.apply()
    books.import_jobs(record(1, 0, 2 * H, energy_j=2 * KWH))
    header = "Datetime (UTC),Carbon Intensity gCO₂eq/kWh (LCA)\n"
    for rows in ("2026-01-01 00:00:00,10", "2026-01-01 00:00:00,300\n2026-02-01 00:00:00,400"):
        books.ok("import", "grid", books.file(header + rows), "--zone", "FR")
    assert books.runs()["1"]["operational_g"] == 310
