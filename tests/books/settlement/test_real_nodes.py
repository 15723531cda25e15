"""Nodes as they really are: memory that is reserved, parts of GPUs, missing meters and shared figures.

The machine has 64 cores, and draws 160 W idle and 7.5 W for each busy core. A card draws 50 W idle and is rated 400 W.
"""

from itertools import permutations
from unittest import mock

import pytest

from joulebook.core.accounting.ledger import EDITION
from tests.databases import briefly_on
from tests.harness import GPUS, KWH, T0, batch, joules, meter, record

H = 3600
pytestmark = briefly_on("sqlite")


def busy(job, cores, **more):
    return {"id": str(job), "cpus": cores, "cpu_s": [0, cores * H], **more}


def send(books, *meters, jobs, node="n1"):
    used = [0, sum(job["cpu_s"][-1] for job in jobs)]
    books.send(batch([0, H], *meters, node=node, cpus=64, cpu_s=used, jobs=jobs))


def sacct(books, *rows):
    lines = ["JobID|User|Account|State|Start|End|AllocTRES|NodeList|ConsumedEnergyRaw"]
    lines += [f"{job}|ada|physics|COMPLETED|{T0}|{T0 + H}|{tres}|n{job}|{energy}" for job, tres, energy in rows]
    return books.run("import", "jobs", books.file("\n".join(lines) + "\n"))


@pytest.mark.parametrize(("reserves", "held", "by"), [(None, 0.5, "memory"), (False, 1 / 64, "cores")])
def test_reserved_memory_counts_for_the_floor_the_tdp_and_embodied_carbon(books, reserves, held, by):
    books.apply(machine={"memory_gb": 256, "reserves_memory": reserves, "embodied_kg": 1000})
    send(books, meter("node", [0, 167.5 * H]), jobs=[busy(1, 1)])
    one_core = {"cores": 1, "memory_gb": 128, "cpu_s": H}
    books.import_jobs(record(1, 0, H, **one_core), record(2, 0, H, nodes="n2", **one_core))
    books.import_jobs(record(3, 0, H, nodes="n3", cores=64))
    for part in (books.part(1), books.part(2)):  # metered, and estimated
        assert part["energy_j"] == joules((160 * held + 7.5) * H)
        assert part["tdp_j"] == joules(640 * held * H)
        assert part["embodied_g"] == pytest.approx(held * books.part(3)["embodied_g"], rel=1e-5)
        assert (part["host_held"], part["host_held_by"]) == (held, by)
    assert ("by memory" in books.ok("explain", 1)) == (by == "memory")


def test_a_memory_hog_and_its_neighbour_pay_the_floor_only_once(books):
    books.apply(machine={"memory_gb": 256})
    send(books, meter("node", [0, (160 + 33 * 7.5) * H]), jobs=[busy(1, 1), busy(2, 32)])
    books.import_jobs(record(1, 0, H, cores=1, memory_gb=192), record(2, 0, H, cores=32, memory_gb=64))
    assert books.energies() == joules({"1": (160 * 0.6 + 7.5) * H, "2": (160 * 0.4 + 240) * H})


@pytest.mark.parametrize(
    ("tres", "shares", "cards", "gpu_hours"),
    [
        ("gres/shard=1", {"shard": 0.25}, 0.25, 0.25),
        ("gres/mps=30", {}, 0.3, 0.3),
        ("gres/gpu=1,gres/gpu:Small=1", {"small": 0.125}, 0.125, 1),
        ("gres/gpu=1,gres/gpu:a30-2g_12gb=1", {}, 0.5, 1),
        ("gres/gpu=1,gres/gpu:mi250x=1", {}, 0.5, 1),
        ("gres/gpu=1", {"gpu": 0.5}, 0.5, 1),
    ],
)
def test_a_part_of_a_gpu_is_the_same_fraction_estimated_and_metered(books, tres, shares, cards, gpu_hours):
    books.apply(machine=GPUS | {"gpu_shares": shares})
    send(books, meter("gpu", [0, 50 * H], "A"), meter("gpu", [0, 50 * H], "B"), jobs=[busy(1, 1, gpus=["A"])])
    assert sacct(books, (1, f"cpu=1,{tres}", ""), (2, f"cpu=1,{tres}", "")).status == 0
    for job, watts in ((1, 50), (2, 400)):
        part = books.part(job)
        assert (part["gpu_held"], part["gpu_hours"]) == pytest.approx((cards, gpu_hours))
        assert (part["gpu_j"], part["tdp_j"]) == joules((cards * watts * H, (10 + cards * 400) * H))


def test_a_site_file_that_describes_an_mi250_by_its_dies_is_not_halved(books):
    books.apply(machine=GPUS | {"gpus": 8, "gpu_tdp_w": 280})
    sacct(books, (1, "cpu=64,gres/gpu=8,gres/gpu:mi250x=8", ""))
    assert books.energies() == joules({"1": (640 + 8 * 280) * H})


@pytest.mark.parametrize(("edition", "cards"), [(1, 2), (EDITION, 1)])
def test_gpu_types_that_come_later_do_not_reprice_a_run_of_an_earlier_release(books, edition, cards):
    books.apply(machine=GPUS)
    with mock.patch("joulebook.core.accounting.pricing.EDITION", edition):
        sacct(books, (1, "cpu=1,gres/gpu=2", ""))
    sacct(books, (1, "cpu=1,gres/gpu=2,gres/gpu:mi250x=2", ""))
    assert books.energies() == joules({"1": (10 + cards * 400) * H})
    assert books.json("verify")["outdated"] == cards - 1


def test_a_cpu_job_on_an_apu_pays_for_its_cores_and_its_neighbour_does_not(books):
    books.apply(machine=GPUS)
    # The CPUs draw 80 W idle and 240 W for the 32 busy cores, half of that on each chip. GPU A draws 400 W, and B 50 W.
    chips = [meter("gpu", [0, 560 * H], "A"), meter("gpu", [0, 210 * H], "B"), meter("cpu", [0, 0])]
    jobs = [busy(1, 32, gpus=[]), busy(2, 32, gpus=["A"]) | {"cpu_s": [0, 0]}]
    send(books, *(chip | {"source": "amdgpu-apu"} for chip in chips), jobs=jobs)
    books.import_jobs(record(1, 0, H, cores=32), record(2, 0, H, cores=32, gpus=1))
    # Each also pays half of the 80 W that fans and supplies are estimated to draw.
    assert books.energies() == joules({"1": (40 + 240 + 40) * H, "2": (40 + 400 + 40) * H})


def test_shards_of_an_unknown_size_are_refused(books):
    books.apply(machine=GPUS)
    result = sacct(books, (1, "cpu=1,gres/shard=2", ""))
    assert (result.status, books.runs()) == (1, {})
    assert "gpu_shares.shard" in result.err


def test_a_run_with_more_cores_than_its_nodes_is_pointed_out(books):
    books.apply()
    assert books.import_jobs(record(1, 0, H, nodes="n[1-2]", cores=128))["notes"] == []
    (note,) = books.import_jobs(record(2, 0, H, nodes="n[3-4]", cores=256), record(3, 0, H, cores=128))["notes"]
    assert "job 2 has 256 cores, but its nodes of machine m have only 128" in note


def test_a_run_with_more_gpus_than_its_nodes_is_pointed_out(books):
    books.apply(machine=GPUS)
    (note,) = books.import_jobs(record(1, 0, H, gpus=2), record(2, 0, H, nodes="n2", gpus=4))["notes"]
    assert "job 2 has 4 GPUs, but its nodes of machine m have only 2" in note


@pytest.mark.parametrize("card_w", [50, 120, 400])
def test_under_a_node_meter_alone_the_gpus_energy_goes_to_their_holder(books, card_w):
    books.apply(machine=GPUS)
    send(books, meter("node", [0, (160 + 36 * 7.5 + 50 + card_w) * H]), jobs=[busy(1, 32), busy(2, 4)])
    books.import_jobs(record(1, 0, H, cores=32), record(2, 0, H, cores=4, gpus=1))
    assert books.energies() == joules({"1": 320 * H, "2": (40 + card_w) * H})


def test_cards_that_nobody_holds_take_only_their_idle_power_from_a_node_meter(books):
    books.apply(machine=GPUS)
    send(books, meter("node", [0, (160 + 300 + 100) * H]), jobs=[busy(1, 32)])
    books.import_jobs(record(1, 0, H, cores=32))
    assert books.energies() == joules({"1": (80 + 300) * H})


def test_a_node_meter_that_lags_does_not_scale_down_a_cards_counter(books):
    """The card draws 400 W from 100 to 110 s, and the node meter shows that ten seconds later."""
    books.apply(machine=GPUS | {"gpus": 1})
    t = [0, 100, 110, 120, 300]
    card = [50 * s + 3500 * (s >= 110) for s in t]
    node = [210 * s + 3500 * (s >= 120) for s in t]
    books.send(batch(t, meter("gpu", card), meter("node", node), jobs=[{"id": "1", "gpus": ["gpu"]}]))
    books.import_jobs(record(1, 100, 110, cores=64, gpus=1))
    assert (books.part(1)["gpu_j"], books.part(1)["cpu_j"]) == joules((4000, 1600))
    assert books.node()["meter_j"] == pytest.approx(node[-1])


@pytest.mark.parametrize(("figure_w", "billed_w"), [(200, 200 + 800), (210, 260), (300, 300)])
def test_a_figure_below_idle_power_does_not_make_the_gpus_free(books, figure_w, billed_w):
    """The node idles at 160 W without its cards and 260 W with them. As a ratio, 204 W is halfway."""
    books.apply(machine=GPUS)
    sacct(books, (1, "cpu=64,gres/gpu=2", figure_w * H))
    assert books.energies() == joules({"1": billed_w * H})


@pytest.mark.parametrize("cores_here", [4, 60])
def test_a_silent_node_has_the_rest_of_a_runs_cores_gpus_and_cpu_time(books, cores_here):
    """Of its 64 cores, those on n1 are busy, and so is one on n2. Both of its cards are on n2."""
    books.apply(machine=GPUS)
    cards = [meter("gpu", [0, 50 * H], name) for name in "AB"]
    send(books, meter("node", [0, (260 + 7.5 * cores_here) * H]), *cards, jobs=[busy(1, cores_here, gpus=[])])
    books.import_jobs(record(1, 0, H, nodes="n[1-2]", cores=64, gpus=2, cpu_s=(cores_here + 1) * H))
    assert books.energies()["1"] == pytest.approx((160 + 7.5 * (cores_here + 1) + 800) * H, rel=1e-5)


def test_neighbours_divide_a_nodes_figure_in_whatever_order_they_come(new_books):
    """Their models weigh 160, 160 and 320 W, so the last takes half of its hour. The others share what it leaves."""
    runs = [
        record(1, 0, 2 * H, cores=16, energy_j=0.48 * KWH, node_wide=True),
        record(2, 0, 2 * H, cores=16, energy_j=0.48 * KWH, node_wide=True),
        record(3, H, 2 * H, cores=32, energy_j=0.3 * KWH, node_wide=True),
    ]
    elsewhere = record(4, 0, 2 * H, nodes="n2", cores=16, energy_j=0.2 * KWH, node_wide=True)
    for order in list(permutations(runs))[::2]:
        with new_books() as books:
            books.apply()
            for run in (elsewhere, *order):
                books.record(run)
            assert books.energies() == joules({"1": 165 * H, "2": 165 * H, "3": 150 * H, "4": 200 * H})


def test_a_neighbour_that_turns_out_to_have_run_elsewhere_gives_its_part_back(books):
    books.apply()
    figure = {"cores": 32, "energy_j": 0.3 * KWH, "node_wide": True}
    books.record(record(1, 0, H, **figure), record(2, 0, H, **figure))
    assert books.energies() == joules({"1": 0.15 * KWH, "2": 0.15 * KWH})
    books.record(record(2, 0, H, nodes="n2", **figure))
    assert books.energies() == joules({"1": 0.3 * KWH, "2": 0.3 * KWH})


def on_n1(job, first_hour, last_hour, node_wh, **size):
    return record(job, first_hour * H, last_hour * H, energy_j=node_wh * H, node_wide=True, **size)


def test_runs_within_runs_add_up_to_what_an_unsteady_node_drew(books):
    """The node draws 300 W with one run, 500 W with two and 900 W with three."""
    books.apply(machine=GPUS)
    size = {"cores": 16, "gpus": 0.5}
    books.record(on_n1(1, 0, 10, 7 * 300 + 2 * 500 + 900, **size), on_n1(3, 8, 9, 900, **size))
    books.record(on_n1(2, 6, 9, 2 * 500 + 900, **size))
    assert books.energies() == joules({"1": (7 * 300 + 2 * 250 + 300) * H, "2": (2 * 250 + 300) * H, "3": 300 * H})


def test_a_neighbours_impossible_figure_takes_nothing_from_a_run(books):
    books.apply()
    books.record(on_n1(1, 0, 3, 800, cores=32), on_n1(2, 1, 2, 10**9, cores=32))
    assert books.energies() == joules({"1": 600 * H, "2": 320 * H})


@pytest.mark.parametrize("said", [{}, {"reported_excludes": ["gpu"]}])
def test_a_figure_from_cpu_meters_is_divided_without_regard_to_gpus(books, said):
    books.apply(machine=GPUS | said)
    books.record(on_n1(1, 0, 1, 170, cores=32), on_n1(2, 0, 1, 170, cores=32, gpus=2))
    assert books.energies() == joules({"1": 85 * H, "2": (85 + 800) * H})


def test_a_figure_is_compared_with_the_idle_power_of_the_whole_node(books):
    """The node idles at 260 W. Two runs' models weigh 1,000 and 440 W. A lone run's 170 W cannot include its card."""
    books.apply(machine=GPUS)
    books.record(on_n1(1, 0, 1, 288, cores=60, gpus=1), on_n1(2, 0, 1, 288, cores=4, gpus=1))
    assert books.energies() == joules({"1": 200 * H, "2": 88 * H})
    books.record(record(3, 0, H, nodes="n2", cores=16, gpus=1, energy_j=170 * H, node_wide=True))
    assert books.energies()["3"] == pytest.approx((160 + 400) * H)


def test_a_figure_below_idle_power_from_busy_cpus_cannot_include_the_gpus(books):
    books.apply(machine=GPUS)
    books.record(on_n1(1, 0, 1, 250, cores=64, gpus=2, cpu_s=64 * H))
    assert books.energies() == joules({"1": (250 + 800) * H})


def test_a_run_with_all_the_cores_does_not_pay_for_the_idle_cards_in_its_figure(books):
    books.apply(machine=GPUS)
    books.record(on_n1(1, 0, 1, 640 + 2 * 50, cores=64, gpus=0))
    assert books.energies() == joules({"1": 640 * H})


def test_a_short_run_that_ends_later_still_tells_what_the_node_drew_beside_a_long_one(books):
    """The node draws 300 W for nine hours, and 900 W in the two hours of the short run, one of which is shared."""
    books.apply(machine=GPUS)
    size = {"cores": 32, "gpus": 1}
    books.record(on_n1(1, 0, 10, 9 * 300 + 900, **size), on_n1(2, 9, 11, 2 * 900, **size))
    assert books.energies() == joules({"1": (9 * 300 + 450) * H, "2": 1800 * 2 / 3 * H})


def test_a_short_run_on_two_nodes_tells_what_each_drew_beside_a_long_one(books):
    books.apply(machine=GPUS)
    long = [on_n1(k, 0, 10, 9 * 300 + 900, cores=32, gpus=1, nodes=f"n{k}") for k in (1, 2)]
    books.record(*long, on_n1(3, 9, 10, 2 * 900, cores=64, gpus=2, nodes="n[1-2]"))
    assert books.energies() == joules({"1": 3150 * H, "2": 3150 * H, "3": 900 * H})
