"""The floor is learned from a machine's readings. The site file here says 160 W idle, and the nodes draw otherwise."""

import time

import numpy as np
import pytest

from tests.books.settlement import neighbours
from tests.databases import briefly_on
from tests.harness import T0, batch, joules, meter, record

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
def test_heavy_loads_alone_teach_no_floor(books):
    books.apply()
    run_for_an_hour(books, 1, 0, cores=32)
    run_for_an_hour(books, 2, 2 * H, cores=64)
    assert books.energies()["1"] == joules((160 / 2 + 320) * H)


@briefly_on("sqlite")
def test_without_idle_w_the_floor_starts_at_35_percent_of_the_tdp(books):
    books.apply(machine={"idle_w": None})
    run_for_an_hour(books, 1, 0, cores=2)
    assert books.energies() == joules({"1": (224 / 32 + 330 - 224) * H})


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
