"""The service and its database fail under load: nothing acknowledged is lost, and nothing is charged twice."""

from contextlib import closing

import pytest
import requests

from tests.databases import ROUNDS, only_on
from tests.faults.load import Load
from tests.faults.postgres import Postgres
from tests.faults.processes import PATIENCE_S, eventually
from tests.harness import Books, record


@pytest.fixture(scope="module")
def postgres():
    with Postgres.started() as server:
        yield server


@pytest.fixture
def loaded(stack, serve, random):
    """The load on some books, and the services that take it."""

    def start(books, services=1, **env):
        load = stack.enter_context(Load(books, random))
        load.services += [serve(books, **env) for _ in range(services)]
        return load, *load.services

    return start


@pytest.fixture
def books_at(stack, tmp_path):
    return lambda url: stack.enter_context(closing(Books(url, tmp_path)))


def test_the_service_and_its_worker_are_killed(books, loaded):
    load, service = loaded(books)
    for _ in range(2 * ROUNDS):
        load.midway()
        service.kill()
        assert books.json("verify")["ok"]
        service.start()
    load.check()


@only_on("postgresql")
def test_one_of_two_services_is_killed_and_the_other_finishes_its_work(books, loaded, random):
    load, *services = loaded(books, services=2)
    for left in reversed(range(ROUNDS)):
        load.midway(twice=20)
        load.midway(twice=20)
        (victim := random.choice(services)).kill()
        if left:
            victim.start()
    load.begin_hour()
    load.check()


def test_postgresql_restarts_and_crashes_under_a_service_that_stays_up(postgres, books_at, loaded):
    load, service = loaded(books_at(postgres.database("restarted")))
    for mode in ["fast", "immediate"] * ROUNDS:
        load.midway()
        postgres.stop(mode)
        refused = load.refusals[503]
        load.begin_hour()
        eventually(lambda refused=refused: load.refusals[503] > refused)
        assert requests.get(f"{service.url}/healthz", timeout=60).status_code == 503
        postgres.start()
    load.check()
    assert not load.refusals[None]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_database_s_disk_fills(request, database, disk, books_at, loaded):
    if database == "sqlite":
        books = books_at(f"sqlite:///{disk.path}/books.db")
    elif disk.mounted:
        books = books_at(request.getfixturevalue("postgres").database("filled", on=disk.path / "tables"))
    else:
        pytest.skip("needs the right to mount a tmpfs")
    load, service = loaded(books)
    for _ in range(ROUNDS):
        load.midway()
        with disk.full(service.process):
            refused = load.refusals[503]
            while load.refusals[503] == refused:  # the files may have room inside them
                sending = load.begin_hour()
                eventually(lambda s=sending, r=refused: load.refusals[503] > r or all(sent.done() for sent in s))
            assert books.json("verify")["ok"]
    load.check()
    assert not load.refusals[None]


@only_on("sqlite")
def test_an_upload_finds_no_room(books, disk, serve):
    books.apply()
    service, headers = serve(books, TMPDIR=str(disk.path)), {"Authorization": f"Bearer {books.token('scheduler')}"}

    def upload(job):
        log = books.csv(record(job, 0, 3600)).read_bytes()
        return requests.post(f"{service.url}/v1/imports/jobs", log, headers=headers, timeout=PATIENCE_S)

    assert upload(1).ok
    with disk.full(service.process):
        reply = upload(2)
    assert (reply.status_code, "Retry-After" in reply.headers) == (503, True)
    assert upload(2).json()["stored"] == 1
    assert list(books.runs()) == ["1", "2"]
