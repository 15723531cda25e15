"""Who pays for which joule of a node. Every expected value is worked by hand."""

import pytest

from joulebook.core.accounting import holdings
from tests.databases import briefly_on
from tests.harness import GPUS, T0, batch, iso, joules, meter, record

pytestmark = briefly_on("sqlite")


def job(id, cpu_s=None, **fields):
    return {"id": str(id), "cpu_s": cpu_s, **fields}


@pytest.mark.parametrize("neighbour", [0, 24])
def test_a_bill_does_not_move_with_the_neighbours(books, neighbour):
    books.apply()
    busy = 8 + neighbour
    jobs = [job(1, [0, 80])] + [job(2, [0, 240])] * bool(neighbour)
    books.send(batch([0, 10], meter("node", [0, 1600 + 75 * busy]), cpus=64, cpu_s=[0, 10 * busy], jobs=jobs))
    books.record(record(1, 0, 10), *[record(2, 0, 10, cores=24)] * bool(neighbour))
    assert books.energies() == joules({"1": 800} | ({"2": 2400} if neighbour else {}))
    assert books.node()["site_j"] == joules(1600 * (64 - busy) / 64)
    assert books.part(1)["idle_share"] == pytest.approx(0.25, abs=1e-4)


def test_system_processes_are_the_sites_unless_a_run_holds_the_whole_node(books):
    books.apply()
    for node, id in ("n1", 1), ("n2", 2):
        books.send(batch([0, 10], meter("node", [0, 2350]), node=node, cpu_s=[0, 100], jobs=[job(id, [0, 80])]))
    books.record(record(1, 0, 10), record(2, 0, 10, nodes="n2", cores=64))
    assert books.energies() == joules({"1": 200 + 600, "2": 2350})


def test_with_no_measure_of_use_the_running_jobs_split_by_share(books):
    books.apply()
    books.send(batch([0, 10], meter("node", [0, 4000])))
    books.record(record(1, 0, 10), record(2, 0, 10, cores=24))
    assert books.energies() == joules({"1": 200 + 600, "2": 600 + 1800})


def test_a_job_whose_cgroup_vanished_gets_the_use_that_nobody_explains(books):
    books.apply()
    jobs = [job(1, [0, None]), job(2, [0, 240])]
    books.send(batch([0, 10], meter("node", [0, 1600 + 75 * 28]), cpu_s=[0, 280], jobs=jobs))
    books.record(record(1, 0, 10), record(2, 0, 10, cores=24))
    assert books.energies() == joules({"1": 200 + 300, "2": 2400})


def test_an_interval_is_cut_where_a_run_starts_or_ends(books):
    books.apply()
    books.send(batch([0, 10, 20], meter("node", [0, 3000, 7000])))
    books.record(record(1, 2.5, 12, cores=64))
    assert books.energies() == joules({"1": 7.5 * 300 + 2 * 400})


def test_oversubscribed_shares_never_add_up_to_more_than_the_meter(books):
    books.apply()
    books.send(batch([0, 10], meter("node", [0, 4000]), cpu_s=[0, 330], jobs=[job(1, [0, 80]), job(2, [0, 240])]))
    books.record(record(1, 0, 10, cores=64), record(2, 0, 10, cores=64))
    assert books.energies() == joules({"1": 800 + 600, "2": 800 + 1800})


@pytest.mark.parametrize(
    ("node_j", "machine", "cpu_j", "gpu_j"),
    [
        (7000, {}, 7000 - 3000, 3000),  # what the others leave joins the CPU
        (2750, {}, 2500 / 2, 3000 / 2),  # they exceed it, and are scaled down
        (4000, {"node_meter_excludes_gpus": True}, 4000, 3000),
    ],
)
def test_a_node_meter_is_the_total(books, node_j, machine, cpu_j, gpu_j):
    books.apply(machine=GPUS | {"gpus": 1} | machine)
    parts = [
        meter("cpu", [0, 2000]),
        meter("memory", [0, 400]),
        meter("other", [0, 100]),
        meter("gpu", [0, 3000]),
    ]
    books.send(batch([0, 10], meter("node", [0, node_j]), meter("node", [0, node_j], id="second"), *parts))
    books.record(record(1, 0, 10, cores=64, gpus=1))
    part = books.part(1)
    assert (part["cpu_j"], part["gpu_j"], part["metered_share"]) == joules((cpu_j, gpu_j, 1))


def test_with_no_node_meter_the_rest_of_the_host_is_estimated(books):
    books.apply(machine={"rest_w": 64})
    books.send(batch([0, 10], meter("cpu", [0, 960 + 600]), cpu_s=[0, 80], jobs=[job(1, [0, 80])]))
    books.record(record(1, 0, 10))
    run = books.runs()["1"]
    assert (run["energy_j"], run["quality"]) == (joules(800), "metered")
    assert run["estimated_share"] == pytest.approx(80 / 800, abs=1e-4)


def test_a_job_with_one_core_and_all_the_memory_pays_for_it(books):
    books.apply(machine={"memory_gb": 512, "memory_tdp_w": 100, "memory_idle_w": 20})
    books.send(batch([0, 10], meter("node", [0, 2200]), meter("memory", [0, 600])))
    books.record(record(1, 0, 10, cores=1, memory_gb=512))
    part = books.part(1)
    assert (part["cpu_j"], part["memory_j"], part["tdp_j"]) == joules((25, 600, 100 + 1000))


def test_memory_above_idle_goes_by_memory_in_use(books):
    books.apply(machine={"memory_gb": 512, "memory_tdp_w": 100, "memory_idle_w": 20})
    jobs = [job(1, memory_used_gb=[90, 30]), job(2, memory_used_gb=[0, 60])]
    meters = meter("node", [0, 2200]), meter("memory", [0, 600])
    books.send(batch([0, 10], *meters, memory_used_gb=[200, 100], jobs=jobs))
    books.record(record(1, 0, 10, memory_gb=128), record(2, 0, 10, memory_gb=256))
    assert [books.part(id)["memory_j"] for id in (1, 2)] == joules([50 + 120, 100 + 240])


def test_each_job_pays_for_its_own_card(books):
    books.apply(machine=GPUS)
    cards = meter("gpu", [0, 1000], "GPU-a"), meter("gpu", [0, 2500], "GPU-b")
    books.send(batch([0, 10], *cards, jobs=[job(1, gpus=["GPU-a"]), job(2, gpus=["GPU-b"])]))
    books.record(record(1, 0, 10, gpus=1), record(2, 0, 10, gpus=1))
    assert [books.part(id)["gpu_j"] for id in (1, 2)] == joules([1000, 2500])


def test_a_job_whose_card_is_not_known_shares_the_unclaimed_ones(books):
    books.apply(machine=GPUS)
    books.send(batch([0, 60], meter("gpu", [0, 3000], "GPU-a"), meter("gpu", [0, 18000], "GPU-b")))
    books.record(record(1, 0, 60, gpus=1))
    assert books.part(1)["gpu_j"] == joules(18000)


def test_mig_slices_split_a_card_by_size(books):
    books.apply(machine=GPUS | {"gpus": 1, "gpu_idle_w": 70, "gpu_tdp_w": 280})
    jobs = [job(id, gpus=["gpu"], gpu_shares={"gpu": slices / 7}) for id, slices in ((1, 1), (2, 4))]
    books.send(batch([0, 10], meter("gpu", [0, 2100]), jobs=jobs))
    books.record(record(1, 0, 10, gpus=1), record(2, 0, 10, gpus=1))
    assert [books.part(id)["gpu_j"] for id in (1, 2)] == joules([380, 1520])
    assert books.node()["site_j"] == joules(200)
    # Nor does a slice pay for the whole card's rating.
    assert books.part(1)["tdp_j"] == pytest.approx(10 * (80 + 40), abs=0.3)


def test_a_shared_card_goes_by_process_utilisation(books):
    books.apply(machine=GPUS | {"gpus": 1})
    jobs = [job(1, gpus=["gpu"], gpu_s={"gpu": [0, 2]}), job(2, gpus=["gpu"], gpu_s={"gpu": [0, 6]})]
    books.send(batch([0, 10], meter("gpu", [0, 2500]), jobs=jobs))
    books.record(record(1, 0, 10, gpus=1), record(2, 0, 10, gpus=1))
    assert [books.part(id)["gpu_j"] for id in (1, 2)] == joules([250 + 500, 250 + 1500])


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


def test_a_hook_far_from_the_logged_time_is_not_believed(books):
    books.apply()
    books.send(batch([0, 1000], meter("node", [0, 300000]), jobs=[job(1, start=T0, end=T0 + 900)]))
    books.record(record(1, 0, 10, cores=64))
    assert books.energies() == joules({"1": 3000})


def test_a_node_whose_clock_is_minutes_fast_still_bills_the_right_job(books):
    books.apply()
    seen = job(1, start=T0 + 3700, end=T0 + 3706)
    books.send(batch([3500, 3700, 3706], meter("node", [0, 32000, 34400]), jobs=[seen]))
    books.record(record(1, 3580, 3586, cores=64))
    assert (books.energies(), books.node()["unmatched_j"]) == (joules({"1": 2400}), 0)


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


def test_a_job_logged_at_no_length_pays_for_what_its_hooks_saw(books):
    books.apply()
    books.send(batch([0.2, 0.7], meter("node", [0, 150]), jobs=[job(1, start=T0 + 0.2, end=T0 + 0.7)]))
    books.record(record(1, 0, 0, cores=64))
    assert books.energies() == joules({"1": 150})


def test_a_gap_is_estimated_and_a_null_between_readings_is_bridged(books):
    books.apply()
    books.send(batch([0, 10, 20, 30], meter("node", [0, None, 6000, None])))
    books.record(record(1, 0, 40, cores=64))
    run = books.runs()["1"]
    assert (run["energy_j"], run["quality"]) == (joules(6000 + 20 * 640), "estimated")
    assert run["metered_share"] == pytest.approx(6000 / 18800, abs=1e-5)


def test_one_socket_unread_is_half_estimated(books):
    books.apply(machine={"rest_w": 0})
    books.send(batch([0, 10], meter("cpu", [0, 2000], "p0"), meter("cpu", [None, None], "p1")))
    books.record(record(1, 0, 10, cores=64))
    assert books.energies() == joules({"1": 2000 + 3200})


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


@pytest.mark.parametrize("card_j", [4000, None])
def test_a_gap_in_a_cards_meter_is_not_the_neighbours_to_pay(books, card_j):
    books.apply(machine=GPUS | {"gpus": 1})
    jobs = [job(1, [0, 0], gpus=["gpu"]), job(2, [0, 80], gpus=[])]
    books.send(batch([0, 10], meter("node", [0, 6200]), meter("gpu", [0, card_j]), cpu_s=[0, 80], jobs=jobs))
    books.record(record(1, 0, 10, gpus=1), record(2, 0, 10))
    assert books.energies() == joules({"1": 4200, "2": 800})


def test_memory_with_no_meter_keeps_its_idle_power(books):
    books.apply(machine={"memory_gb": 100, "memory_tdp_w": 200, "memory_idle_w": 100})
    books.send(batch([0, 10], meter("node", [0, 2675])))
    books.record(record(1, 0, 10, cores=1, memory_gb=1))
    assert books.energies() == joules({"1": 25 + 75 + 10})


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


@pytest.mark.parametrize(("held", "gpu_j"), [(1, [4000, 500]), (2, [4500, 500])])
def test_with_no_hook_a_job_holds_the_cards_that_it_computes_on(books, held, gpu_j):
    books.apply(machine=GPUS | {"gpus": 3})
    cards = meter("gpu", [0, 4000], "a"), meter("gpu", [0, 500], "b"), meter("gpu", [0, 500], "c")
    books.send(batch([0, 10], *cards, jobs=[job(1, gpu_s={"a": [0, 9]}), job(2)]))
    books.record(record(1, 0, 10, gpus=held), record(2, 0, 10, gpus=1))
    assert [books.part(id)["gpu_j"] for id in (1, 2)] == joules(gpu_j)
