"""The floor is learned from a machine's readings. The site file here says 160 W idle, and the nodes draw otherwise."""

import time

import numpy as np
import pytest

from tests.books.settlement import neighbours
from tests.databases import briefly_on
from tests.harness import GPUS, T0, batch, joules, meter, record

H, DAY = 3600, 86400


def run_for_an_hour(books, job, start, cores, floor_w=320, kind="node"):
    """On n1 alone, which draws its floor and 5 W for each busy core."""
    used, drawn = [0, cores * H], [0, (floor_w + 5 * cores) * H]
    jobs = [{"id": str(job), "cpus": cores, "cpu_s": used}]
    books.send(batch([start, start + H], meter(kind, drawn), cpus=64, cpu_s=used, jobs=jobs))
    books.record(record(job, start, start + H, cores=cores))


def test_a_floor_holds_for_the_first_runs_once_there_are_two_loads(books):
    books.apply()
    run_for_an_hour(books, 1, 0, cores=2)
    assert books.energies() == joules({"1": (160 / 32 + 170) * H})  # it pays for all above idle_w
    assert books.part(1)["floor"]["learned"] == []

    run_for_an_hour(books, 2, 2 * H, cores=16)
    assert books.energies() == joules({"1": (320 / 32 + 10) * H, "2": (320 / 4 + 80) * H})
    assert (books.part(1)["floor"]["node_w"], books.part(1)["floor"]["learned"]) == (320, ["node"])
    assert "320 W" in books.ok("explain", 1)
    assert books.node()["site_j"] == pytest.approx((320 * 31 / 32 + 320 * 3 / 4) * H)


@briefly_on("sqlite")
def test_cpu_meters_have_a_floor_of_their_own(books):
    books.apply(machine={"rest_w": 0})
    for job, (cores, floor_w, kind) in enumerate(
        [(2, 320, "node"), (16, 320, "node"), (2, 96, "cpu"), (16, 96, "cpu")]
    ):
        run_for_an_hour(books, job, 2 * job * H, cores, floor_w, kind)
    assert books.energies() == joules({"0": 20 * H, "1": 160 * H, "2": (3 + 10) * H, "3": (24 + 80) * H})


@briefly_on("sqlite")
def test_heavy_loads_alone_teach_a_floor_only_once_there_are_three(books):
    books.apply()
    run_for_an_hour(books, 1, 0, cores=32)
    run_for_an_hour(books, 2, 2 * H, cores=64)
    assert books.energies()["1"] == joules((160 / 2 + 320) * H)
    run_for_an_hour(books, 3, 4 * H, cores=20)
    assert books.energies()["1"] == joules((320 / 2 + 160) * H)


@briefly_on("sqlite")
def test_loads_that_are_close_together_teach_no_floor(books):
    books.apply()
    run_for_an_hour(books, 1, 0, cores=7, floor_w=310)
    run_for_an_hour(books, 2, 2 * H, cores=8, floor_w=340)
    assert books.part(1)["floor"]["learned"] == []


@briefly_on("sqlite")
def test_a_gpu_node_with_only_a_node_meter_learns_while_its_cards_are_free(books):
    books.apply(machine=GPUS)
    for job, cores in enumerate([2, 16]):
        run_for_an_hour(books, job, 2 * job * H, cores, floor_w=320 + 2 * 50)
    assert books.energies() == joules({"0": 20 * H, "1": 160 * H})


@briefly_on("sqlite")
def test_a_cpu_job_does_not_pay_for_the_losses_that_its_neighbour_s_card_causes(books):
    books.apply(machine=GPUS)

    def hour(k, node_w, card_w, *jobs):
        meters = [meter("node", [0, node_w * H]), meter("gpu", [0, card_w * H], "A"), meter("gpu", [0, 50 * H], "B")]
        used = [0, sum(job["cpu_s"][1] for job in jobs)]
        books.send(batch([k * H, (k + 1) * H], *meters, cpus=64, cpu_s=used, jobs=list(jobs)))
        books.record(*(record(j["id"], k * H, (k + 1) * H, cores=j["cpus"], gpus=len(j["gpus"])) for j in jobs))

    def busy(job, cores):
        return {"id": str(job), "cpus": cores, "cpu_s": [0, cores * H], "gpus": []}

    # The host draws 320 W and 7.5 W for each busy core. Supplies lose a tenth of the 350 W that the busy card adds.
    hour(0, 320 + 15 + 100, 50, busy(1, 2))
    hour(2, 320 + 120 + 100, 50, busy(2, 16))
    hour(4, 320 + 240 + 450 + 35, 400, busy(3, 32), {"id": "4", "cpus": 4, "cpu_s": [0, 0], "gpus": ["A"]})
    energies = books.energies()
    assert (energies["3"], energies["4"]) == joules(((160 + 240) * H, (20 + 400 + 35) * H))


@briefly_on("sqlite")
def test_without_idle_w_the_floor_starts_at_35_percent_of_the_tdp(books):
    books.apply(machine={"idle_w": None})
    run_for_an_hour(books, 1, 0, cores=2)
    assert books.energies() == joules({"1": (224 / 32 + 330 - 224) * H})


@briefly_on("sqlite")
def test_first_hours_that_are_all_alike_do_not_stop_the_learning(books, monkeypatch):
    monkeypatch.setattr("joulebook.books.settlement.floors.FIRST_HOURS", 2)
    books.apply()
    for job, cores in enumerate([2, 2, 2, 16]):
        run_for_an_hour(books, job, 2 * job * H, cores)
        books.runs()
    assert books.energies() == joules({"0": 20 * H, "1": 20 * H, "2": 20 * H, "3": 160 * H})


@briefly_on("sqlite")
def test_a_backdated_site_file_mends_a_floor_that_has_stood_for_long(books, monkeypatch):
    books.apply(machine=GPUS)  # but the node meter does not see the cards, so 100 W too few are left for the host
    for job, cores in enumerate([2, 16]):
        run_for_an_hour(books, job, 2 * job * H, cores)
    assert books.part(0)["floor"]["node_w"] == 220
    later = int(time.time()) + 40 * DAY
    monkeypatch.setattr("joulebook.support.clock.now", lambda: later * 1000)
    books.apply("--from=2025-12-01", machine=GPUS | {"node_meter_excludes_gpus": True})
    assert books.energies() == joules({"0": 20 * H, "1": 160 * H})


def test_a_later_floor_leaves_the_past_alone(books, monkeypatch):
    monkeypatch.setattr("joulebook.books.settlement.floors.LATEST_HOURS", 2)
    books.apply()
    run_for_an_hour(books, 1, 0, cores=2)
    run_for_an_hour(books, 2, 2 * H, cores=16)
    books.runs()
    later = (int(time.time()) - T0) // H * H + 40 * DAY
    monkeypatch.setattr("joulebook.support.clock.now", lambda: (T0 + later + 4 * H) * 1000)
    run_for_an_hour(books, 3, later, cores=2, floor_w=640)
    run_for_an_hour(books, 4, later + 2 * H, cores=16, floor_w=640)
    before = books.energies()
    monkeypatch.setattr("joulebook.support.clock.now", lambda: (T0 + later + 8 * H) * 1000)
    run_for_an_hour(books, 5, later + 6 * H, cores=2, floor_w=640)
    assert books.energies() == joules(before | {"5": (640 / 32 + 10) * H})
    assert before["1"] == joules(20 * H)
    assert [books.part(job)["floor"]["node_w"] for job in (1, 5)] == [320, 640]


@briefly_on("sqlite")
def test_on_a_real_server_a_bill_hardly_moves_with_the_neighbours(books):
    books.apply(machine=neighbours.SERVER)
    moved = neighbours.moves(neighbours.replay(books, neighbours.experiments()))
    assert len(moved) == 72
    assert np.median(moved) <= 0.10
    assert np.percentile(moved, 90) <= 0.24
    assert 1 / 3 <= neighbours.one_thread(books, neighbours.APART_S) <= 3
