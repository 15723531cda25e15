"""A stolen node token can change only its own node's readings, within what that node could draw."""

import pytest

from tests.databases import only_on
from tests.harness import GPUS, batch, iso, joules, meter, record

H, LIMIT_W = 3600, 2000
TDP_W = 640 + 2 * 400
pytestmark = only_on("sqlite")


def steady(watts, t):
    return [watts * (instant - t[0]) for instant in t]


def each_instant(t, joules_each, kind="node"):
    return batch(t, meter(kind, [joules_each * k for k in range(len(t))]))


MINUTES, MILLISECONDS = range(0, H + 1, 60), [k / 1000 for k in range(20_000)]
FORGERIES = {
    "a huge counter": [batch([0, H], meter("node", [0, 9e15]))],
    "many meters": [batch(MINUTES, *(meter("cpu", steady(LIMIT_W, MINUTES), f"c{k}") for k in range(200)))],
    "many cards": [batch(MINUTES, *(meter("gpu", steady(LIMIT_W, MINUTES), f"g{k}") for k in range(200)))],
    "a meter a batch": [batch([0, H], meter("other", [0, LIMIT_W * H], f"o{k}")) for k in range(20)],
    "a tick every millisecond": [each_instant(MILLISECONDS, LIMIT_W)],
    "another node's job": [
        batch(
            [0, H],
            meter("node", [0, LIMIT_W * H]),
            jobs=[{"id": job, "cpus": 1e6, "gpus": ["a", "b", "c"], "cpu_s": [0, 9e15]} for job in "23"],
        )
    ],
    "cards that it has not": [
        batch([0, H], jobs=[{"id": "1", "gpus": [f"g{k}" for k in range(200)]}]),
    ],
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_forged_readings_cost_no_more_than_the_node_could_draw(books, forgery):
    books.apply(machine=GPUS | {"max_power_w": LIMIT_W, "rest_w": 0})
    whole = {"cores": 64, "gpus": 2}
    books.record(record(1, 0, H, **whole), record(2, 0, H, nodes="n2", **whole), record(3, 0, H, nodes="n3", **whole))
    books.send(batch([0, H], meter("node", [0, 500 * H]), node="n2"))
    before = books.energies()

    stolen = books.token("node", "n1")
    for body in FORGERIES[forgery]:
        assert books.http("POST", "readings", stolen, json=body).status_code == 204
        assert books.http("POST", "readings", stolen, json=body | {"node": "n2"}).status_code == 403
    after = books.energies()
    assert (after["2"], after["3"]) == (joules(500 * H), joules(before["3"]))
    run = books.runs()["1"]
    assert run["energy_j"] * run["metered_share"] <= LIMIT_W * H + 1
    assert run["energy_j"] * run["estimated_share"] <= TDP_W * H + 1


def test_meters_that_pass_the_limit_only_together_are_set_aside_and_listed(books):
    books.apply(machine={"max_power_w": LIMIT_W})
    # Together 1,500 W for a minute, with a tick of 800 J in 10 ms, which is sound; then 3,000 W for a minute.
    t, counter = [0, 30, 30.01, 60, 120], [0, 22_500, 22_900, 45_000, 135_000]
    books.send(batch(t, meter("cpu", counter, "a"), meter("cpu", counter, "b")))
    node = books.node()
    assert node["meter_j"] == 90_000
    assert node["set_aside"] == [{"meter": "all together", "start": iso(60), "end": iso(120), "energy_j": 180_000}]


def test_a_flood_of_meters_costs_only_its_node_s_hour(books):
    """A table of 2,000 meters by 100,000 instants would take 1.8 GB."""
    books.apply()
    books.record(record(1, 0, H, cores=64), record(2, 0, H, nodes="n2", cores=64))
    books.send(batch([0, H], meter("node", [0, 500 * H]), node="n2"), batch([k / 100 for k in range(100_000)]))
    books.send(*(batch([0, 1], *(meter("other", [0, 1], f"{n}-{k}") for k in range(250))) for n in range(8)))
    books.ok("settle")
    runs = {run["job_id"]: run for run in books.json("jobs")}
    assert (runs["1"]["estimated_share"], runs["2"]["energy_j"]) == (1, joules(500 * H))
    verdict = books.run("verify")
    assert "more meters and readings than a node has" in verdict.out + verdict.err
