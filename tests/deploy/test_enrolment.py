"""Diskless nodes. Each address of 127.0.0.0/8 plays another host."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from requests.adapters import HTTPAdapter

from joulebook.books.access import enrolment
from joulebook.books.access.enrolment import Node
from joulebook.interfaces.api import enrolment as desk
from joulebook.support.errors import Invalid
from tests.collector.harness import wait_for
from tests.databases import only_on
from tests.deploy.conftest import service
from tests.harness import batch, meter
from tests.signing_in import SOUTH

HOSTS = "\ufeff# The nodes\r\n127.0.0.1 n1\r\n\r\nnonsense n2\r\n127.0.0.2\tother N2 # and n3\r\n127.0.0.3 login\r\n"
HOSTS += "".join(f"127.0.1.{n} n{n}-ib.vega\n" for n in range(1, 41))
PROXY = "127.0.0.9"


class From(HTTPAdapter):
    def __init__(self, address):
        super().__init__()
        self.poolmanager.connection_pool_kw["source_address"] = (address, 0)


@pytest.fixture
def image(books, monkeypatch):
    """The token in the nodes' image."""
    monkeypatch.setenv("JOULEBOOK_NODE_HOSTS_FILE", str(books.file(HOSTS, "hosts")))
    monkeypatch.setenv("JOULEBOOK_NODE_NAMES", "{node}, {node}-ib.{cluster}")
    monkeypatch.setenv("JOULEBOOK_PROXY_ADDRESSES", PROXY)
    books.apply(machine={"nodes": "n[1-40]"}, more=SOUTH)
    return books.ok("token", "create", "--role", "enrol", "--cluster", "vega", "image").strip()


def enrol(books, token, node, source="127.0.0.1", forwarded=None, **fields):
    headers = {"Authorization": f"Bearer {token}", "X-Forwarded-For": forwarded}
    with requests.Session() as session:
        session.mount("http://", From(source))
        return session.post(f"{books.url}/v1/enrolments", json={"node": node, **fields}, headers=headers, timeout=60)


def push(books, token, node="n1"):
    return books.http("POST", "readings", token, json=batch([0, 10], meter("node", [0, 3000]), node=node)).status_code


def live(books):
    return sorted(t["name"] for t in books.json("token", "list") if t["role"] == "node" and not t["revoked"])


def test_a_node_gets_a_token_for_itself_alone_and_its_last_one_is_revoked(books, image):
    by_hand = books.token("node", "n1", cluster="vega")
    first, neighbour = (enrol(books, image, *who).json()["token"] for who in (["n1"], ["n2", "127.0.0.2"]))
    assert [push(books, first), push(books, first, "n2"), push(books, image)] == [204, 403, 403]
    assert enrol(books, image, "n1", dry_run=True).status_code == 204
    assert push(books, first) == 204
    second = enrol(books, image, "n1", "127.0.1.1").json()["token"]
    assert [push(books, token) for token in (first, second, by_hand)] == [401, 204, 204]
    assert push(books, neighbour, "n2") == 204
    assert enrol(books, second, "n1").status_code == 403


@only_on("sqlite")
def test_who_is_refused_and_why(books, image):
    for request, reason in [
        ({"node": "n2"}, "came from 127.0.0.1, which is not an address of n2 or n2-ib.vega"),
        ({"node": "n3", "source": "127.0.0.2"}, "not an address of n3"),
        ({"node": "login", "source": "127.0.0.3"}, "no machine of cluster vega has login"),
        ({"node": "n1", "cluster": "deneb"}, "the token is for cluster vega"),
        ({"node": "n2", "forwarded": "127.0.0.2"}, "JOULEBOOK_PROXY_ADDRESSES lacks"),
        ({"node": "n2", "source": PROXY, "forwarded": "127.0.0.2, 127.0.0.3"}, "came from 127.0.0.3"),
        ({"node": "n2", "source": PROXY}, "must end X-Forwarded-For"),
    ]:
        reply = enrol(books, image, **request)
        assert (reply.status_code, reason in reply.json()["detail"]) == (403, True), reply.text
    assert live(books) == []
    assert enrol(books, image, "n2", PROXY, "127.0.0.3, ::ffff:127.0.0.2").status_code == 201


@only_on("sqlite")
def test_the_file_of_hosts_is_read_again_when_it_changes(books, image):
    assert enrol(books, image, "n3").status_code == 403
    os.utime(hosts := books.file("127.0.0.1 n3", "hosts"), (1, 1))
    assert enrol(books, image, "n3").status_code == 201
    hosts.unlink()
    assert enrol(books, image, "n3").status_code == 503


@pytest.mark.parametrize(("variable", "value"), [("NAMES", "login"), ("HOSTS_FILE", "/nowhere")])
def test_a_wrong_setting_is_named(monkeypatch, variable, value):
    monkeypatch.setenv(f"JOULEBOOK_NODE_{variable}", value)
    with pytest.raises(Invalid, match=variable):
        enrolment.Directory()


def test_nodes_that_boot_at_once_each_get_their_own(books, image, monkeypatch):
    assert books.url
    with ThreadPoolExecutor(40) as pool:
        tokens = list(pool.map(lambda n: enrol(books, image, f"n{n}", f"127.0.1.{n}").json()["token"], range(1, 41)))
    assert [books.http("GET", "whoami", token).json()["name"] for token in tokens] == [f"n{n}" for n in range(1, 41)]
    nodes = [Node("vega", "n1", None), Node("deneb", "n2", None), Node("vega", "n1", None)]
    together = [new["token"] for new in enrolment.enrol(books.db, nodes)]
    statuses = [books.http("GET", "whoami", token).status_code for token in tokens[:2] + together]
    assert statuses == [401, 200, 401, 200, 200]
    monkeypatch.setattr(desk, "MAX_WAITING", 0)
    reply = enrol(books, image, "n1")
    assert (reply.status_code, 5 <= int(reply.headers["Retry-After"]) <= 60) == (503, True)


@only_on("sqlite")
def test_a_collector_enrols_and_loses_nothing_to_a_shutdown_during_an_outage(books, image, new_collector):
    with service(books) as first:
        collector = new_collector(first.url, image)
        assert "lets this node enrol as n1" in collector.call("doctor").stdout
        assert "cannot enrol: 403" in collector.call("doctor", "--node", "n2").stdout
        assert live(books) == []
        collector.start()
        wait_for(lambda: "enrolled in cluster vega" in collector.log_file.read_text())
    collector.counter.add(500)
    collector.process.terminate()
    wait_for(lambda: "cannot push" in collector.log_file.read_text())
    books.ok("token", "revoke", books.json("token", "list")[-1]["id"])  # so it must also enrol again
    with pytest.raises(subprocess.TimeoutExpired):
        collector.process.wait(0.1)
    with service(books, "serve", f"--port={first.url.rpartition(':')[2]}"):
        assert collector.process.wait(65) == 0
    assert (books.node()["meter_j"], live(books)) == (500, ["n1"])
    assert not list(collector.spool.glob("*/*.json"))
    assert not any(b"jb_" in path.read_bytes() for path in collector.spool.iterdir() if path.is_file())
