"""Two machines: 8 cores draw at most 80 W on `m`, and 40 W on `lean`."""

from itertools import count

from tests.harness import MACHINE, record, toml

H = 3600
DAY = 24 * H
NOW = 20 * DAY
LEAN = MACHINE | {"nodes": "l[1-4]", "partitions": ["lean"], "cpu_tdp_w": 320, "idle_w": 80}
_ids = count(1)


def apply(books, machine=None, lean=None, more="", **parts):
    machine = {"nodes": "n[1-8]", "partitions": ["cpu"]} | (machine or {})
    books.apply(machine=machine, more=toml("[machine.lean]", LEAN | (lean or {})) + more, **parts)


def ran(hours, watts, times=1, start=DAY, **fields):
    fields = {"name": "sim", "time_limit_s": 10 * H, "energy_j": watts * hours * H} | fields
    return [record(next(_ids), start, start + hours * H, **fields) for _ in range(times)]


def ask(books, token=None, **fields):
    job = {"cores": 8, "time_limit_s": 10 * H, "name": "sim"} | fields
    return books.http("POST", "quotes", token, json=job)


def quote(books, token=None, **fields):
    """The options by machine."""
    reply = ask(books, token, **fields)
    assert reply.ok, reply.text
    return {option["machine"]: option for option in reply.json()["options"]}


def expected(option):
    return [option[name]["expected"] for name in ("time_s", "energy_j", "carbon_g", "charge")]
