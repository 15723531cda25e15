"""Who pays for which joule of a node. Every expected value is worked by hand."""

import pytest

from tests.core.arithmetic import job
from tests.harness import GPUS, T0, batch, joules, meter, record


@pytest.mark.parametrize("neighbour", [0, 24])
def test_a_bill_does_not_move_with_the_neighbours(core, neighbour):
    core.apply()
    busy = 8 + neighbour
    jobs = [job(1, [0, 80])] + [job(2, [0, 240])] * bool(neighbour)
    core.send(batch([0, 10], meter("node", [0, 1600 + 75 * busy]), cpus=64, cpu_s=[0, 10 * busy], jobs=jobs))
    core.record(record(1, 0, 10), *[record(2, 0, 10, cores=24)] * bool(neighbour))
    assert core.energies() == joules({"1": 800} | ({"2": 2400} if neighbour else {}))
    assert core.node()["site_j"] == joules(1600 * (64 - busy) / 64)
    assert core.part(1)["idle_share"] == pytest.approx(0.25, abs=1e-4)


def test_system_processes_are_the_sites_unless_a_run_holds_the_whole_node(core):
    core.apply()
    for node, id in ("n1", 1), ("n2", 2):
        core.send(batch([0, 10], meter("node", [0, 2350]), node=node, cpu_s=[0, 100], jobs=[job(id, [0, 80])]))
    core.record(record(1, 0, 10), record(2, 0, 10, nodes="n2", cores=64))
    assert core.energies() == joules({"1": 200 + 600, "2": 2350})


def test_with_no_measure_of_use_the_running_jobs_split_by_share(core):
    core.apply()
    core.send(batch([0, 10], meter("node", [0, 4000])))
    core.record(record(1, 0, 10), record(2, 0, 10, cores=24))
    assert core.energies() == joules({"1": 200 + 600, "2": 600 + 1800})


def test_a_job_whose_cgroup_vanished_gets_the_use_that_nobody_explains(core):
    core.apply()
    jobs = [job(1, [0, None]), job(2, [0, 240])]
    core.send(batch([0, 10], meter("node", [0, 1600 + 75 * 28]), cpu_s=[0, 280], jobs=jobs))
    core.record(record(1, 0, 10), record(2, 0, 10, cores=24))
    assert core.energies() == joules({"1": 200 + 300, "2": 2400})


def test_an_interval_is_cut_where_a_run_starts_or_ends(core):
    core.apply()
    core.send(batch([0, 10, 20], meter("node", [0, 3000, 7000])))
    core.record(record(1, 2.5, 12, cores=64))
    assert core.energies() == joules({"1": 7.5 * 300 + 2 * 400})


def test_oversubscribed_shares_never_add_up_to_more_than_the_meter(core):
    core.apply()
    core.send(batch([0, 10], meter("node", [0, 4000]), cpu_s=[0, 330], jobs=[job(1, [0, 80]), job(2, [0, 240])]))
    core.record(record(1, 0, 10, cores=64), record(2, 0, 10, cores=64))
    assert core.energies() == joules({"1": 800 + 600, "2": 800 + 1800})


@pytest.mark.parametrize(
    ("node_j", "machine", "cpu_j", "gpu_j"),
    [
        (7000, {}, 7000 - 3000, 3000),  # what the others leave joins the CPU
        (2750, {}, 2500 / 2, 3000 / 2),  # they exceed it, and are scaled down
        (4000, {"node_meter_excludes_gpus": True}, 4000, 3000),
    ],
)
def test_a_node_meter_is_the_total(core, node_j, machine, cpu_j, gpu_j):
    core.apply(machine=GPUS | {"gpus": 1} | machine)
    parts = [
        meter("cpu", [0, 2000]),
        meter("memory", [0, 400]),
        meter("other", [0, 100]),
        meter("gpu", [0, 3000]),
    ]
    core.send(batch([0, 10], meter("node", [0, node_j]), meter("node", [0, node_j], id="second"), *parts))
    core.record(record(1, 0, 10, cores=64, gpus=1))
    part = core.part(1)
    assert (part["cpu_j"], part["gpu_j"], part["metered_share"]) == joules((cpu_j, gpu_j, 1))


def test_a_job_with_one_core_and_all_the_memory_pays_for_it(core):
    core.apply(machine={"memory_gb": 512, "memory_tdp_w": 100, "memory_idle_w": 20})
    core.send(batch([0, 10], meter("node", [0, 2200]), meter("memory", [0, 600])))
    core.record(record(1, 0, 10, cores=1, memory_gb=512))
    part = core.part(1)
    assert (part["cpu_j"], part["memory_j"], part["tdp_j"]) == joules((25, 600, 100 + 1000))


def test_memory_above_idle_goes_by_memory_in_use(core):
    core.apply(machine={"memory_gb": 512, "memory_tdp_w": 100, "memory_idle_w": 20})
    jobs = [job(1, memory_used_gb=[90, 30]), job(2, memory_used_gb=[0, 60])]
    meters = meter("node", [0, 2200]), meter("memory", [0, 600])
    core.send(batch([0, 10], *meters, memory_used_gb=[200, 100], jobs=jobs))
    core.record(record(1, 0, 10, memory_gb=128), record(2, 0, 10, memory_gb=256))
    assert [core.part(id)["memory_j"] for id in (1, 2)] == joules([50 + 120, 100 + 240])


def test_a_job_whose_card_is_not_known_shares_the_unclaimed_ones(core):
    core.apply(machine=GPUS)
    core.send(batch([0, 60], meter("gpu", [0, 3000], "GPU-a"), meter("gpu", [0, 18000], "GPU-b")))
    core.record(record(1, 0, 60, gpus=1))
    assert core.part(1)["gpu_j"] == joules(18000)


def test_mig_slices_split_a_card_by_size(core):
    core.apply(machine=GPUS | {"gpus": 1, "gpu_idle_w": 70, "gpu_tdp_w": 280})
    jobs = [job(id, gpus=["gpu"], gpu_shares={"gpu": slices / 7}) for id, slices in ((1, 1), (2, 4))]
    core.send(batch([0, 10], meter("gpu", [0, 2100]), jobs=jobs))
    core.record(record(1, 0, 10, gpus=1), record(2, 0, 10, gpus=1))
    assert [core.part(id)["gpu_j"] for id in (1, 2)] == joules([380, 1520])
    assert core.node()["site_j"] == joules(200)
    # Nor does a slice pay for the whole card's rating.
    assert core.part(1)["tdp_j"] == pytest.approx(10 * (80 + 40), abs=0.3)


def test_a_shared_card_goes_by_process_utilisation(core):
    core.apply(machine=GPUS | {"gpus": 1})
    jobs = [job(1, gpus=["gpu"], gpu_s={"gpu": [0, 2]}), job(2, gpus=["gpu"], gpu_s={"gpu": [0, 6]})]
    core.send(batch([0, 10], meter("gpu", [0, 2500]), jobs=jobs))
    core.record(record(1, 0, 10, gpus=1), record(2, 0, 10, gpus=1))
    assert [core.part(id)["gpu_j"] for id in (1, 2)] == joules([250 + 500, 250 + 1500])


def test_a_hook_far_from_the_logged_time_is_not_believed(core):
    core.apply()
    core.send(batch([0, 1000], meter("node", [0, 300000]), jobs=[job(1, start=T0, end=T0 + 900)]))
    core.record(record(1, 0, 10, cores=64))
    assert core.energies() == joules({"1": 3000})


def test_a_node_whose_clock_is_minutes_fast_still_bills_the_right_job(core):
    core.apply()
    seen = job(1, start=T0 + 3700, end=T0 + 3706)
    core.send(batch([3500, 3700, 3706], meter("node", [0, 32000, 34400]), jobs=[seen]))
    core.record(record(1, 3580, 3586, cores=64))
    assert (core.energies(), core.node()["unmatched_j"]) == (joules({"1": 2400}), 0)


def test_a_job_logged_at_no_length_pays_for_what_its_hooks_saw(core):
    core.apply()
    core.send(batch([0.2, 0.7], meter("node", [0, 150]), jobs=[job(1, start=T0 + 0.2, end=T0 + 0.7)]))
    core.record(record(1, 0, 0, cores=64))
    assert core.energies() == joules({"1": 150})


def test_one_socket_unread_is_half_estimated(core):
    core.apply(machine={"rest_w": 0})
    core.send(batch([0, 10], meter("cpu", [0, 2000], "p0"), meter("cpu", [None, None], "p1")))
    core.record(record(1, 0, 10, cores=64))
    assert core.energies() == joules({"1": 2000 + 3200})


@pytest.mark.parametrize("card_j", [4000, None])
def test_a_gap_in_a_cards_meter_is_not_the_neighbours_to_pay(core, card_j):
    core.apply(machine=GPUS | {"gpus": 1})
    jobs = [job(1, [0, 0], gpus=["gpu"]), job(2, [0, 80], gpus=[])]
    core.send(batch([0, 10], meter("node", [0, 6200]), meter("gpu", [0, card_j]), cpu_s=[0, 80], jobs=jobs))
    core.record(record(1, 0, 10, gpus=1), record(2, 0, 10))
    assert core.energies() == joules({"1": 4200, "2": 800})


def test_memory_with_no_meter_keeps_its_idle_power(core):
    core.apply(machine={"memory_gb": 100, "memory_tdp_w": 200, "memory_idle_w": 100})
    core.send(batch([0, 10], meter("node", [0, 2675])))
    core.record(record(1, 0, 10, cores=1, memory_gb=1))
    assert core.energies() == joules({"1": 25 + 75 + 10})


@pytest.mark.parametrize(("held", "gpu_j"), [(1, [4000, 500]), (2, [4500, 500])])
def test_with_no_hook_a_job_holds_the_cards_that_it_computes_on(core, held, gpu_j):
    core.apply(machine=GPUS | {"gpus": 3})
    cards = meter("gpu", [0, 4000], "a"), meter("gpu", [0, 500], "b"), meter("gpu", [0, 500], "c")
    core.send(batch([0, 10], *cards, jobs=[job(1, gpu_s={"a": [0, 9]}), job(2)]))
    core.record(record(1, 0, 10, gpus=held), record(2, 0, 10, gpus=1))
    assert [core.part(id)["gpu_j"] for id in (1, 2)] == joules(gpu_j)
