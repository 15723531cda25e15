"""What is too large or absurd is refused, and before the work that it would take."""

import gzip
import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.databases import only_on
from tests.faults.processes import PATIENCE_S
from tests.harness import T0, batch, iso, meter, record

pytestmark = only_on("sqlite")
KIB, MIB, GIB = 2**10, 2**20, 2**30
JSON = {"Content-Type": "application/json"}


def test_a_body_past_its_limit_is_refused_before_a_byte_of_it_is_sent(books):
    books.apply()
    for role, method, path, limit in [
        ("node", "POST", "/v1/readings", 16 * MIB),
        ("node", "PUT", "/v1/accounts", 64 * KIB),
        ("user", "POST", "/v1/quotes", 64 * KIB),
        ("scheduler", "POST", "/v1/runs", 16 * MIB),
        ("scheduler", "PUT", "/v1/queue", 128 * MIB),
        ("scheduler", "POST", "/v1/imports/jobs", 8 * GIB),
        ("user", "POST", "/sign-in", MIB),
    ]:
        headers = {"Authorization": f"Bearer {books.token(role, 'n1')}", "Content-Length": limit + 1}
        with closing(HTTPConnection(books.url.removeprefix("http://"), timeout=PATIENCE_S)) as connection:
            connection.request(method, path, headers=headers)
            assert connection.getresponse().status == 413, (role, path)


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("imports/jobs", "job_id,user,project,cores,start,end"),
        ("imports/jobs", '{"jobs": ['),
        ("imports/grid?zone=FR", "start,end,g_per_kwh"),
        ("imports/grid?zone=FR", '{"data": ['),
        ("imports/grants", "project,amount,unit"),
        ("messages/addresses", "user,email"),
    ],
)
def test_a_bomb_of_ten_gigabytes_is_refused(books, path, header):
    books.apply()
    bomb = gzip.compress(f"{header}\n".encode()) + gzip.compress((b" " * 2**19 + b"\n") * 2) * 10_000
    reply = books.http("POST", path, data=bomb)
    assert (reply.status_code, "may unpack to at most" in reply.text) == (422, True), reply.text


@pytest.mark.parametrize("path", ["readings", "runs"])
def test_json_is_never_unpacked_nor_followed_down_for_ever(books, path):
    books.apply()
    sound = batch([0, 10], meter("node", [0, 1])) if path == "readings" else {"runs": [record(1, 0, 10)]}
    packed = gzip.compress(json.dumps(sound).encode())
    assert books.http("POST", path, data=packed, headers=JSON | {"Content-Encoding": "gzip"}).status_code in (400, 422)
    for body in b"[" * MIB, b'{"t": [' + b"9" * MIB + b"]}":
        assert books.http("POST", path, data=body, headers=JSON).status_code in (400, 422)


def test_nan_and_absurd_times_leave_no_trace(books):
    books.apply()
    reading, run = batch([0, 10], meter("node", [0, 1])), record(1, 0, 10)
    value, grant = {"start": iso(0), "end": iso(10), "g_per_kwh": 1}, {"project": "p", "amount": 1, "unit": "kWh"}
    wrong = [("readings", reading | {"t": [t, t + 10]}) for t in (-10, 1000 * T0, 1e300)]
    for number in float("nan"), float("inf"), -float("inf"):
        wrong += [
            ("readings", reading | {"t": [T0, number]}),
            ("readings", reading | {"cpu_s": [0, number]}),
            *(("runs", {"runs": [run | {field: number}]}) for field in ("cores", "energy_j", "elapsed_s")),
            ("intensities", {"zone": "FR", "values": [value | {"g_per_kwh": number}]}),
            ("grants", grant | {"amount": number}),
        ]
    for times in {"start": "0001-01-01T00:00:00Z"}, {"end": "9999-12-31T23:59:59Z"}:
        wrong += [("runs", {"runs": [run | times]}), ("intensities", {"zone": "FR", "values": [value | times]})]
    for path, body in wrong:
        assert books.http("POST", path, data=json.dumps(body), headers=JSON).status_code == 422, body
    assert (books.runs(), books.json("meters"), books.http("GET", "grants").json()["items"]) == ({}, [], [])


def test_a_site_file_cannot_take_gigabytes_nor_get_an_endless_answer(books):
    assert "at most 32 parts" in books.run("apply", books.file("a." * 20_000 + "a = 1")).err
    assert len(books.run("apply", books.file("".join(f"k{k} = 1\n" for k in range(1000)))).err.splitlines()) == 100
