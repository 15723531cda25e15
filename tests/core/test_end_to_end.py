"""Energy, carbon and the six tariffs, from the API to the report. Every expected value is worked by hand."""

import pytest

from joulebook.core.accounting import holdings
from tests.core.arithmetic import job
from tests.databases import briefly_on
from tests.harness import GPUS, KWH, T0, batch, iso, joules, meter, record

pytestmark = briefly_on("sqlite")
H = 3600


def test_with_no_node_meter_the_rest_of_the_host_is_estimated(books):
    books.apply(machine={"rest_w": 64})
    books.send(batch([0, 10], meter("cpu", [0, 960 + 600]), cpu_s=[0, 80], jobs=[job(1, [0, 80])]))
    books.record(record(1, 0, 10))
    run = books.runs()["1"]
    assert (run["energy_j"], run["quality"]) == (joules(800), "metered")
    assert run["estimated_share"] == pytest.approx(80 / 800, abs=1e-4)


def test_each_job_pays_for_its_own_card(books):
    books.apply(machine=GPUS)
    cards = meter("gpu", [0, 1000], "GPU-a"), meter("gpu", [0, 2500], "GPU-b")
    books.send(batch([0, 10], *cards, jobs=[job(1, gpus=["GPU-a"]), job(2, gpus=["GPU-b"])]))
    books.record(record(1, 0, 10, gpus=1), record(2, 0, 10, gpus=1))
    assert [books.part(id)["gpu_j"] for id in (1, 2)] == joules([1000, 2500])


def test_an_exclusive_run_holds_cards_that_it_did_not_ask_for(books):
    books.apply(machine=GPUS)
    cards = meter("gpu", [0, 500], "a"), meter("gpu", [0, 500], "b")
    books.send(batch([0, 10], meter("node", [0, 2700]), *cards, jobs=[job(1, gpus=[])]))
    books.record(record(1, 0, 10, cores=1, exclusive=True))
    assert (books.part(1)["energy_j"], books.part(1)["tdp_j"]) == joules((2700, 14400))


def test_a_cgroup_left_behind_takes_nothing_more(books):
    books.apply()
    jobs = [job("A", [0, 6400, 6400], cpus=64), job("B", [None, 0, 6400], cpus=64)]
    books.send(batch([0, 100, 200], meter("node", [0, 20000, 50000]), cpus=64, cpu_s=[0, 6400, 12800], jobs=jobs))
    books.record(record("B", 100, 200, cores=64))
    assert books.energies() == joules({"B": 30000})
    books.record(record("A", 0, 100, cores=64))
    assert books.energies() == joules({"A": 20000, "B": 30000})


def test_a_job_with_no_final_record_is_unmatched_until_it_has_one(books):
    books.apply()
    books.send(batch([0, 10], meter("node", [0, 2200]), cpus=64, cpu_s=[0, 80], jobs=[job(1, [0, 80], cpus=8)]))

    def split():
        return [books.node()[f"{name}_j"] for name in ("runs", "unmatched", "site")]

    assert split() == joules([0, 800, 1400])
    books.record(record(1, 0, None))
    assert (split(), books.runs()["1"]["charge"]) == (joules([0, 800, 1400]), None)
    books.record(record(1, 0, 10))
    assert split() == joules([800, 0, 1400])


def test_hooks_make_a_three_second_job_exact(books):
    """Slurm logs 3597 to 3600; the job drew 400 W from 3597.7 to 3600.9, in two hours."""
    books.apply()
    seen = job(1, start=T0 + 3597.7, end=T0 + 3600.9)
    books.send(batch([3590, 3597.7, 3600.9, 3610], meter("node", [0, 1232, 2512, 3968]), jobs=[seen]))
    books.record(record(1, 3597, 3600, cores=64))
    assert (books.energies(), books.runs()["1"]["metered_share"]) == (joules({"1": 1280}), 1)


def test_a_hook_serves_only_the_attempt_that_it_is_nearest_to(books):
    books.apply()
    books.send(batch([0, 100], meter("node", [0, 30000]), jobs=[job(1, start=T0 + 0.5, end=T0 + 10.5)]))
    books.record(record(1, 0, 10, cores=64), record(1, 50, 70, cores=64))
    books.runs()
    assert [run["energy_j"] for run in books.json("jobs")] == joules([3000, 6000])


def test_no_hook_moves_a_resize(books):
    books.apply()
    books.send(batch([0, 10], meter("node", [0, 1600]), jobs=[job(1, start=T0, end=T0 + 10)]))
    books.record(record(1, 0, 5, state="RESIZING", cores=16), record(1, 0, 10))
    assert books.energies() == joules({"1": 5 * 40 + 5 * 20})


def test_a_gap_is_estimated_and_a_null_between_readings_is_bridged(books):
    books.apply()
    books.send(batch([0, 10, 20, 30], meter("node", [0, None, 6000, None])))
    books.record(record(1, 0, 40, cores=64))
    run = books.runs()["1"]
    assert (run["energy_j"], run["quality"]) == (joules(6000 + 20 * 640), "estimated")
    assert run["metered_share"] == pytest.approx(6000 / 18800, abs=1e-5)


def test_with_no_sensors_cpu_time_drives_the_estimate(books):
    books.apply()
    books.send(batch([0, 10], cpus=128, cpu_s=[0, 90], jobs=[job(1, [0, 80])]))  # two threads a core
    books.record(record(1, 0, 10))
    assert (books.energies(), books.runs()["1"]["quality"]) == (joules({"1": 200 + 300}), "estimated")


def test_an_absurd_jump_is_set_aside_and_shown(books):
    books.apply()
    books.send(batch([0, 10, 20], meter("node", [0, 3000, 3000 + 1e15])))
    books.record(record(1, 0, 20, cores=64))
    assert books.energies() == joules({"1": 3000 + 6400})
    assert books.node()["meter_j"] == 3000
    assert [jump["energy_j"] for jump in books.node()["set_aside"]] == [pytest.approx(1e15)]
    assert "Set aside: meter node of n1" in books.ok("meters")


def test_a_job_spread_unevenly_over_nodes_holds_what_each_collector_saw(books):
    books.apply()
    for node, cpus in ("n1", 48), ("n2", 16):
        books.send(batch([0, 10], meter("node", [0, 1600]), node=node, cpus=64, jobs=[job(1, cpus=cpus)]))
    books.record(record(1, 0, 10, nodes="n[1-2]", cores=64))
    assert [books.node(node)["runs_j"] for node in ("n1", "n2")] == joules([1200, 400])


def test_a_node_with_no_collector_is_estimated_beside_one_that_has(books):
    books.apply()
    books.send(batch([0, 7200], meter("node", [0, 300 * 7200])))
    books.record(record(1, 0, 7200, nodes="n[1-2]", cores=128))
    assert books.energies() == joules({"1": (300 + 640) * 7200})


def test_suspension_is_spread_evenly(books):
    books.apply()
    books.send(batch([0, 100], meter("node", [0, 16000])))
    books.record(record(1, 0, 100, cores=32, elapsed_s=40))
    assert (books.part(1)["energy_j"], books.part(1)["tdp_j"]) == joules((80 * 40, 320 * 40))


def test_overlapping_batches_count_once(books):
    books.apply()
    books.send(batch([0, 10, 20], meter("node", [0, 3000, 6000])), batch([5, 15, 25], meter("node", [9, 3009, 6009])))
    assert books.node()["meter_j"] == 7500


def test_machines_known_only_by_partition_are_metered_with_their_own_figures(books):
    other = '[machine.big]\nsite="north"\ncluster="vega"\npartitions=["big"]\ncores=8\ncpu_tdp_w=900\nidle_w=400\n'
    books.apply(machine={"partitions": ["small"]}, more=other)
    books.send(batch([0, 10], meter("node", [0, 4000])))
    books.record(record(1, 0, 10, cores=2, partition="big"))
    assert books.energies() == joules({"1": 1000})


def test_an_hour_with_too_much_in_it_is_set_aside_and_stops_nobody_else(books, monkeypatch):
    monkeypatch.setattr(holdings, "MAX_ELEMENTS", 50)
    books.apply()
    crowd = [job(f"x{n}") for n in range(60)]
    books.send(batch([1800, 1810], meter("node", [0, 3000]), jobs=crowd), batch([5400, 5410], meter("node", [0, 3000])))
    books.import_jobs(record(1, 1800, 1810, cores=64), record(2, 5400, 5410, cores=64))
    assert [run["energy_j"] for run in books.json("jobs")] == joules([6400, 3000])
    assert "hour 2026-01-01T00:00:00+00:00: its readings are set aside" in books.run("verify").out


def test_a_new_zone_cuts_the_hours_where_its_values_change(books):
    books.apply()
    books.send(batch([0, 100, 300], meter("node", [0, 36000, 72000])))
    books.record(record(1, 0, 300, cores=64))
    values = [{"start": iso(a), "end": iso(b), "g_per_kwh": g} for a, b, g in ((0, 100, 100), (100, 300, 400))]
    books.post("intensities", {"zone": "ES", "values": values})
    books.runs()
    books.apply("--from", "2026-01-01", site={"zone": "ES"})
    assert books.runs()["1"]["operational_g"] == pytest.approx(1 + 4)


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
    books.record(
        *(
            record(id, 0, H, nodes=f"n{id}", cores=cores, energy_j=w * H, node_wide=True)
            for id, (cores, w) in figures.items()
        )
    )
    assert books.energies() == joules({"1": 300 * H, "2": 300 * H, "3": 160 * H, "4": 640 * H})
    assert [run["quality"] for run in books.runs().values()] == ["reported", *["estimated"] * 3]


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


# Two hours on 16 cores and one card: 0.5 kWh, 560 W of TDP, 60 g operational and 80 g embodied.
CHARGES = {
    "eba": (1.2 * (0.5 + 0.5 * 1.12) / 2, "EBA-kWh"),
    "cba": (140, "gCO2e"),
    "energy": (0.6, "kWh"),
    "runtime": (32 + 2 * 10, "core-h"),
    "peak": (2 * (500 + 9000), "GFLOPS-h"),
    "cost": (0.6 * 0.25 + 140e-6 * 200, "EUR"),
    "slurm": (2 * 21, "billing-h"),
}


@pytest.mark.parametrize("method", CHARGES)
def test_each_method(books, method):
    books.apply(
        site={"pue": 1.2, "price_per_kwh": 0.25, "currency": "EUR"},
        machine=GPUS | {"embodied_kg": 1752, "gpu_embodied_kg": 438, "cpu_gflops": 2000, "gpu_gflops": 9000},
        tariffs=[{"method": method, "beta": 0.5, "gpu_weight": 10, "carbon_price_per_t": 200}],
    )
    books.import_jobs(record(1, 0, 2 * H, cores=16, gpus=1, energy_j=0.5 * KWH, billing=21))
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


def test_a_monthly_mean_does_not_replace_an_hours_value(books):
    books.apply()
    books.import_jobs(record(1, 0, 2 * H, energy_j=2 * KWH))
    header = "Datetime (UTC),Carbon Intensity gCO₂eq/kWh (LCA)\n"
    for rows in ("2026-01-01 00:00:00,10", "2026-01-01 00:00:00,300\n2026-02-01 00:00:00,400"):
        books.ok("import", "grid", books.file(header + rows), "--zone", "FR")
    assert books.runs()["1"]["operational_g"] == 310
