"""The quick way of reading a batch takes only what the models do, and batches read together stay apart."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from joulebook.books.access.caller import operator
from joulebook.books.facts.readings import codec
from joulebook.books.intake.readings import receive, wire
from joulebook.support.errors import Invalid
from tests.harness import T0, batch, meter

JOB = {"id": "7", "gpus": ["g"], "cpu_s": [0, None, 2], "memory_used_gb": [9, 5, 7], "gpu_s": {"g": [0, 1, 1]}}
FULL = batch([0, 10, 20], meter("gpu", [1, 2.5, 4], "g"), cpus=4, cpu_s=[0, 1, 3], jobs=[JOB])
ODD = [None, True, -1, 7, 1e300, 10**400, "3", "nan", "", [], {}, [1], [0, 1, 2], [[0]] * 3, ["0", "1", "2"], {"a": 1}]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def outcome(body):
    try:
        node, parsed = wire.parse(body, 2**50)
    except Invalid:
        return None
    return node, parsed.layout, parsed.values.tolist()


def test_each_series_gets_its_row():
    _, layout, rows = outcome(json.dumps(FULL).encode())
    (job,) = layout.jobs
    found = [rows[k] for k in (layout.meters[0].row, layout.cpu_row, job.cpu_row, job.memory_row, job.gpu_rows["g"])]
    assert found == [[1000, 2500, 4000], [0, 1000, 3000], [0, -1, 2000], [9000, 5000, 7000], [0, 1000, 1000]]


def test_any_value_in_any_place_is_taken_or_refused_as_the_models_say():
    for owner, key in list(places(document := json.loads(json.dumps(FULL)))):
        before = owner[key]
        for owner[key] in ODD:
            body = json.dumps(document).encode()
            try:
                expected = outcome(wire.Readings.model_validate_json(body).model_dump_json().encode())
            except ValidationError:
                expected = None
            assert outcome(body) == expected, body
        owner[key] = before


@settings(max_examples=50)
@given(st.lists(st.lists(st.none() | st.integers(-1, 6), min_size=2, max_size=3), max_size=8))
def test_batches_that_are_checked_together_fare_each_by_itself(counters):
    bodies = [
        batch(range(k, k + len(c)), meter("node", c), memory_used_gb=[3, 2, 1][: len(c)])
        for k, c in enumerate(counters)
    ]
    rows = receive.prepare_all([(operator(), "vega", json.dumps(body).encode()) for body in bodies])
    for k, (counter, row) in enumerate(zip(counters, rows, strict=True)):
        read = [value for value in counter if value is not None]
        if read != sorted(read) or -1 in read:
            assert str(row).startswith("meters[0].energy_j: expected values")
        else:
            stored = codec.unpack(row.data)[0][1].tolist()
            assert (row.start, stored) == ((T0 + k) * 1000, [-1 if v is None else v * 1000 for v in counter])
