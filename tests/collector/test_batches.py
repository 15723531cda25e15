import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from joulebook_collector.batches import batches
from joulebook_collector.reading import Host, Job, Meter, Reading

from .fake_service import check, gain, metered_j
from .rig import T0

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def reading(t, energy_j, epoch=0, elapsed_s=10, jobs=()):
    return Reading(t, elapsed_s, [Meter("m", "cpu", "test", energy_j, epoch)], None, list(jobs))


def test_the_wire_format():
    def at(n):
        job = Job("42", 1, T0, T0 + 10 if n else None, 8, 4, {"A": 1, "B": 0.5}, 5 + 80 * n, 2, {"A": 7 * n})
        meters = [Meter("A", "gpu", "nvml", 900 + 3100.0004 * n)]
        return Reading(T0 + 10 * n, 10, meters, Host(64, 1000 + 81 * n, 3), [job])

    job = {"id": "42", "attempt": 1, "start": T0, "end": T0 + 10, "cpus": 8, "memory_gb": 4}
    job |= {"gpus": ["A", "B"], "gpu_shares": {"B": 0.5}, "gpu_s": {"A": [0, 7]}}
    job |= {"cpu_s": [0, 80], "memory_used_gb": [2, 2]}
    assert list(batches("n1", [Reading.decode(at(n).encode()) for n in (0, 1)])) == [
        {
            "format": 1,
            "node": "n1",
            "t": [T0, T0 + 10],
            "meters": [{"id": "A", "kind": "gpu", "source": "nvml", "energy_j": [0, 3100]}],
            "cpus": 64,
            "cpu_s": [0, 81],
            "memory_used_gb": [3, 3],
            "jobs": [job],
        }
    ]


def test_a_reset_behind_a_null_is_not_bridged():
    readings = [reading(0, 5), reading(10, None), reading(20, 90, epoch=1), reading(30, 95, epoch=1)]
    assert [b["meters"][0]["energy_j"] for b in batches("n1", readings)] == [[0, None], [None, 0, 5]]


def test_a_job_s_counter_that_falls_ends_the_batch_and_spares_the_meters():
    readings = [reading(10 * n, 100 * n, jobs=[Job("7", cpu_s=cpu_s)]) for n, cpu_s in enumerate([3, 9, 1, 4])]
    found = check(list(batches("n1", readings)))
    assert [batch["jobs"][0]["cpu_s"] for batch in found] == [[0, 6], [None, 0, 3]]
    assert metered_j(found, "m") == 300


def test_a_job_that_ended_at_the_repeated_instant_is_not_listed_again():
    jobs = [Job("7", end=0, cpu_s=3), Job("8", cpu_s=3)]
    (batch,) = batches("n1", [reading(0, 0, jobs=jobs), reading(10, 1)])
    assert batch["jobs"] == [{"id": "8", "cpu_s": [0, None]}]


def test_no_batch_spans_a_restart():
    readings = [reading(0, 0), reading(10, 5), reading(50, 70, elapsed_s=None), reading(60, 80)]
    assert [batch["t"] for batch in batches("n1", readings)] == [[0, 10], [50, 60]]


def test_a_crowded_node_stays_within_the_service_s_limits():
    def crowd(n):
        return [Job(str(k), cpu_s=n * 123456.789, memory_used_gb=123.456) for k in range(n * 100, n * 100 + 2000)]

    found = check(list(batches("n1", [reading(10 * n, n, jobs=crowd(n)) for n in range(25)])))
    assert len(found) == 2
    assert max(len(json.dumps(batch)) for batch in found) < 16 * 2**20
    assert metered_j(found, "m") == 24


@pytest.mark.parametrize(
    ("cards", "step_s", "lengths"),
    [
        (0, 3000, [91, 10]),  # 1,000 jobs x (91 + 900) = 991,000, and 92 instants would be 1,002,000
        (200, 10, [48, 48, 6]),  # 1,000 jobs x (48 + 1.6) x 200 = 9,920,000
    ],
)
def test_many_jobs_make_short_batches(cards, step_s, lengths):
    jobs = [Job(str(k), gpus={f"GPU-{k % cards}": 1} if cards else None) for k in range(1000)]
    found = check(list(batches("n1", [reading(step_s * n, n, jobs=jobs) for n in range(100)])))
    assert ([len(batch["t"]) for batch in found], metered_j(found, "m")) == (lengths, 99)


def test_no_batch_names_more_than_256_gpus():
    readings = [reading(n, n, jobs=[Job("7", gpu_s={f"GPU-{n}": 1})]) for n in range(300)]
    assert [len(batch["t"]) for batch in check(list(batches("n1", readings)))] == [256, 45]


@pytest.mark.parametrize(("jobs", "days"), [(200, 20), (0, 40)])
def test_an_interval_that_no_batch_can_span_moves_past_its_clock_step(jobs, days):
    crowd, end = [Job(str(k)) for k in range(jobs)], days * 86400
    (batch,) = check(list(batches("n1", [reading(0, 0, jobs=crowd), reading(end, 70, jobs=crowd)])))
    assert (batch["t"], batch["meters"][0]["energy_j"]) == ([end - 10.001, end], [0, 70])


@seeded
@given(st.lists(st.tuples(st.integers(0, 10**7), st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_resets_lose_their_own_interval_and_cuts_lose_nothing(steps):
    found, pending, total_mj, epoch = [], [reading(0, 0)], 0, 0
    for n, (gain_mj, reset, cut) in enumerate(steps, 1):
        total_mj, epoch = (0, epoch + 1) if reset else (total_mj + gain_mj, epoch)
        pending.append(reading(10 * n, total_mj / 1000, epoch))
        if cut or n == len(steps):
            found += batches("n1", pending)
            pending = pending[-1:]
    assert all(a["t"][-1] == b["t"][0] for a, b in zip(check(found), found[1:]))
    metered_mj = round(1000 * sum(gain(batch["meters"][0]["energy_j"]) for batch in found))
    assert metered_mj == sum(gain_mj for gain_mj, reset, _ in steps if not reset)
