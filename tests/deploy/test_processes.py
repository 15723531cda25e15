"""The service's processes: they are watched, they end with it, and none keeps an admission waiting."""

import json
import re
import socket
from contextlib import contextmanager
from unittest import mock

import psutil
import pytest
import requests

from joulebook.interfaces.api.service import _prepared
from tests import processes
from tests.collector.harness import wait_for
from tests.databases import only_on
from tests.deploy.conftest import service
from tests.faults.processes import Service
from tests.harness import batch, joules, meter, record

JOB = {"user": "ada", "project": "physics", "cores": 1, "time_limit_s": 60}


def parts_of(pid):
    """The running processes of a service, by the last word of what `ps` shows."""
    found = {}
    for child in psutil.Process(pid).children():
        if child.status() != psutil.STATUS_ZOMBIE:
            found[" ".join(child.cmdline()).split()[-1]] = child
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def give_the_worker_a_reading(books):
    """It says that the one run drew 3,000 J, which is less than its estimate."""
    books.record(record(1, 0, 10, cores=64))
    books.send(batch([0, 10], meter("node", [0, 3000])))


def is_charged_by_the_reading(books):
    return [run["energy_j"] for run in books.json("jobs")] == [joules(3000)]


def is_closed(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0


@contextmanager
def session(books):
    with requests.Session() as client:
        client.headers["Authorization"] = f"Bearer {books.token('admin')}"
        yield client


@only_on("sqlite")
def test_each_process_is_started_again_and_all_end_when_the_service_is_killed(books, tmp_path):
    books.apply()
    with Service(books.env, tmp_path) as served:
        wait_for(lambda: parts_of(served.process.pid).keys() == {"front", "back", "worker"})
        first = parts_of(served.process.pid)
        for process in first.values():
            process.kill()
        wait_for(lambda: all(map(has_ended, first.values())))
        give_the_worker_a_reading(books)
        assert requests.get(f"{served.url}/healthz", timeout=60).ok
        wait_for(lambda: is_charged_by_the_reading(books))
        parts_of(served.process.pid)["worker"].kill()
        wait_for(lambda: (tmp_path / "log").read_text().count("the worker process") == 2)
        logged = [json.loads(line)["message"] for line in (tmp_path / "log").read_text().splitlines()]
        assert [line for line in logged if "worker" in line] == [
            f"the worker process was killed by signal 9; it will be started again in {pause} s" for pause in (0.25, 0.5)
        ]
        figures = requests.get(f"{served.url}/metrics", timeout=60).text
        assert 'joulebook_log_messages_total{level="error"} 4.0' in figures
        assert {"supervisor", "front", "back"} <= set(re.findall(r'resident_memory_bytes{process="(\w+)"}', figures))
        left, port = parts_of(served.process.pid), int(served.url.rpartition(":")[2])
    wait_for(lambda: all(map(has_ended, left.values())) and is_closed(port))


@only_on("sqlite")
def test_admissions_and_readings_need_neither_the_back_nor_the_worker(books):
    books.apply()
    with service(books, "serve", "--port=0", "--settle-every=0") as served, session(books) as client:
        assert client.get(f"{served.url}/healthz", timeout=60).ok
        parts = parts_of(served.pid)
        assert parts.keys() == {"front", "back"}
        parts["back"].suspend()
        try:
            assert client.post(f"{served.url}/v1/admissions", json=JOB, timeout=60).json()["admitted"]
            assert client.post(f"{served.url}/v1/readings", json=batch([0, 1], meter("node", [0, 1])), timeout=60).ok
        finally:
            parts["back"].resume()
    assert all(map(has_ended, parts.values()))


@only_on("sqlite")
def test_long_bodies_pass_between_the_front_and_the_back(books):
    books.apply()
    log = books.csv(*(record(job, 0, 3600) for job in range(4000)))
    with service(books) as served, session(books) as client, log.open("rb") as file:
        assert client.post(f"{served.url}/v1/imports/jobs", file, timeout=60).json()["stored"] == 4000
        listed = client.get(f"{served.url}/v1/runs?limit=4000", timeout=60).json()["items"]
        assert sorted(int(run["job_id"]) for run in listed) == list(range(4000))
        unannounced = (b" " * 2**20 for _ in range(17))  # with no Content-Length
        assert client.post(f"{served.url}/v1/runs", unannounced, timeout=60).status_code == 413
    assert '"level": "error"' not in served.log.read_text()


@only_on("sqlite")
@pytest.mark.parametrize("stopped", ["service", "back"])
def test_a_request_is_finished_if_the_service_stops_and_refused_if_the_back_is_killed(books, stopped):
    books.apply()
    log = books.csv(record(1, 0, 3600)).read_bytes()
    head = f"POST /v1/imports/jobs HTTP/1.1\r\nAuthorization: Bearer {books.token('scheduler')}\r\n"
    with service(books) as served:
        port = int(served.url.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), timeout=60) as client:
            client.sendall(f"{head}Content-Length: {len(log)}\r\nExpect: 100-continue\r\n\r\n".encode())
            assert client.recv(1000).startswith(b"HTTP/1.1 100")  # so the back is reading the body
            if stopped == "back":
                parts_of(served.pid)["back"].kill()
            else:
                psutil.Process(served.pid).terminate()
                wait_for(lambda: is_closed(port))
                client.sendall(log)
            status = int(client.recv(1000).split()[1])
    assert (status, len(books.json("jobs"))) == {"service": (200, 1), "back": (503, 0)}[stopped]


@only_on("sqlite")
def test_a_process_starts_even_if_its_quotes_cannot_be_prepared(books, monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)
    failing = mock.Mock(side_effect=ZeroDivisionError)
    with _prepared(books.db, failing):
        failing.assert_called_once_with(books.db)


def test_a_worker_runs_alone(books):
    books.apply()
    give_the_worker_a_reading(books)
    assert not is_charged_by_the_reading(books)
    with processes.running("worker", "--settle-every=0.05", env=books.env) as output:
        assert output.readline().startswith("Working on ")
        wait_for(lambda: is_charged_by_the_reading(books))


@only_on("sqlite")
@pytest.mark.parametrize(
    ("command", "env", "said"),
    [
        (["serve", "--port=0"], {"JOULEBOOK_SMTP_PORT": "many"}, "JOULEBOOK_SMTP_PORT"),  # only the worker reads it
        (["serve", "--port=0"], {"JOULEBOOK_DB": "mysql://host/books"}, "JOULEBOOK_DB: expected"),
        (["worker"], {"JOULEBOOK_DB": "/nowhere/books.db"}, "has not been set up"),
        (["worker", "--settle-every=0"], {}, "--settle-every: expected seconds above 0"),
    ],
)
def test_a_wrong_setting_stops_the_command(books, command, env, said):
    process, output = processes.start(*command, env=books.env | env, log=(log := books.file("")))
    with output:
        process.join(60)
    assert (process.exitcode, said in log.read_text().splitlines()[-1]) == (1, True)
