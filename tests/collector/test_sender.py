import dataclasses
import socket
import ssl
from email.utils import formatdate
from pathlib import Path
from time import time

import pytest

from joulebook_collector.client import Client
from joulebook_collector.clock import uptime
from joulebook_collector.sender import Sender, backoff_s
from joulebook_collector.settings import SetupError
from joulebook_collector.spool import Spool

from .fake_service import FUTURE, FakeService
from .harness import wait_for

CERTIFICATE = Path(__file__).with_name("loopback.pem")


@pytest.fixture
def spool(settings):
    spool = Spool(settings.spool, 2**30)
    for t in (1, 2, 3):
        spool.add({"node": "n1", "t": [t - 1, t]})
    return spool


@pytest.fixture
def sender(settings, spool):
    return Sender(Client(settings), spool)


def stored(service):
    return [batch["t"][-1] for batch in service.batches]


def refuse_first(service, refusal):
    service.refuse = lambda batch: refusal if batch["t"][-1] == 1 else None


def test_batches_go_oldest_first_and_leave_the_spool(sender, service, spool):
    assert sender.drain() == 0
    assert (stored(service), spool.waiting()) == ([1, 2, 3], [])


def test_a_steady_push_is_one_request_that_also_brings_the_time(settings, service, spool):
    offsets = []
    sender = Sender(Client(settings), spool, offsets.append)
    sender.drain()
    assert service.requests == ["GET", "POST", "POST", "POST"]
    service.skew_s = 1000
    spool.add({"t": [3, 4]})
    sender.drain()
    sender.drain()  # with nothing to send
    assert service.requests[4:] == ["POST"]
    assert offsets[-1] + uptime() - time() == pytest.approx(1000, abs=10)


@pytest.mark.parametrize(("refusal", "believed"), [(FUTURE, 3), ((502, {}, {}), 0)])
def test_only_the_service_s_own_refusals_tell_the_time(settings, service, spool, refusal, believed):
    offsets = []
    service.refuse = lambda batch: refusal
    Sender(Client(settings), spool, offsets.append).drain()
    assert len(offsets) == 1 + believed


def test_after_a_403_it_asks_once_whose_the_token_is_now(sender, service, spool, settings):
    sender.drain()
    service.requests.clear()
    service.identity["name"], service.refuse = "n2", lambda batch: (403, {}, {})
    for t in (4, 5):
        spool.add({"node": "n1", "t": [t - 1, t]})
    sender.drain()
    assert (service.requests, len(list(settings.spool.glob("refused/*")))) == (["POST", "GET", "POST"], 2)


def test_a_service_that_goes_down_between_pushes_makes_all_batches_wait(settings, spool):
    with FakeService() as service:
        sender = Sender(Client(dataclasses.replace(settings, url=service.url)), spool)
        sender.drain()
    with socket.socket() as closed:
        closed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        closed.bind(service.server_address)  # the port stays ours
        spool.add({"t": [3, 4]})
        assert (sender.drain() > 0, len(spool.waiting())) == (True, 1)


@pytest.mark.parametrize("status", [401, 429, 503])
def test_the_service_s_own_failures_keep_the_data_for_a_retry(sender, service, spool, status):
    service.refuse = lambda batch: (status, "not a problem document", {})
    assert 0.5 <= sender.drain() <= 1
    assert 1 <= sender.drain() <= 2
    assert (len(service.attempts), len(spool.waiting())) == (2, 3)
    service.refuse = lambda batch: None
    assert sender.drain() == 0
    assert sorted(stored(service)) == [1, 2, 3]


@pytest.mark.parametrize("status", [413, 422])
def test_a_refused_batch_is_set_aside_with_its_reason_logged(sender, service, settings, caplog, status):
    refuse_first(service, (status, {"detail": "t: must rise"}, {}))
    assert sender.drain() == 0
    assert stored(service) == [2, 3]
    assert [path.read_text() for path in (settings.spool / "refused").iterdir()] == ['{"node":"n1","t":[0,1]}']
    assert "t: must rise" in caplog.text


@pytest.mark.parametrize("status", [307, 400, 403, 404, 405, 408, 500, 502, 504, "hangs up"])
def test_a_batch_that_fails_delays_only_itself(sender, service, spool, caplog, status):
    # With a status that is no number, the server drops the connection.
    refuse_first(service, (status, "not a problem document", {"Location": service.url + "/v1/readings"}))
    assert (sender.drain(), stored(service)) == (0, [2, 3])
    spool.add({"t": [3, 4]})
    assert (sender.drain(), stored(service), len(spool.waiting())) == (0, [2, 3, 4], 1)
    assert len(caplog.records) == 1


def test_a_batch_for_another_node_than_the_token_s_is_set_aside(sender, service, spool, settings):
    spool.add({"node": "old-name", "t": [0, 1]})
    refuse_first(service, (403, {}, {}))
    assert (sender.drain(), stored(service), spool.waiting()) == (0, [2, 3], [])
    assert len(list(settings.spool.glob("refused/*"))) == 1


def test_a_service_that_fails_on_everything_is_spared_the_backlog(sender, service, spool):
    for t in range(4, 20):
        spool.add({"t": [t - 1, t]})
    service.refuse = lambda batch: (500, {}, {"Retry-After": 600}) if batch["t"][-1] < 20 else None
    sender.drain()
    spool.add({"t": [19, 20]})
    sender.drain()
    assert (len(service.attempts), stored(service)) == (5 + 1, [20])


def test_a_batch_from_the_future_waits_without_blocking_and_is_sent_later(sender, service):
    refuse_first(service, FUTURE)
    sender.start()
    wait_for(lambda: stored(service) == [2, 3])
    service.refuse = lambda batch: None
    wait_for(lambda: stored(service) == [2, 3, 1])
    sender.finish(5)
    first, second, *_ = [when for when, batch in service.attempts if batch["t"][-1] == 1]
    assert second - first >= 0.5


@pytest.mark.parametrize(
    ("header", "least_s", "most_s"),
    [("120", 120, 121), ("date", 117, 122), ("soon", 0.5, 1), ("99999999", 3600, 3601)],
)
def test_retry_after_is_honoured(sender, service, header, least_s, most_s):
    value = formatdate(time() + 120, usegmt=True) if header == "date" else header
    service.refuse = lambda batch: (429, {}, {"Retry-After": value})
    assert least_s <= sender.drain() <= most_s


def test_new_batches_do_not_cut_a_pause_short_but_stopping_does(sender, service):
    service.refuse = lambda batch: (503, {}, {"Retry-After": 600}) if len(service.attempts) == 1 else None
    sender.start()
    wait_for(lambda: service.attempts)
    sender.push()
    with pytest.raises(AssertionError):
        wait_for(lambda: service.batches, timeout_s=0.2)
    sender.finish(10)
    assert stored(service) == [1, 2, 3]


def test_back_off_is_capped_and_jittered():
    pauses = {backoff_s(10_000) for _ in range(50)}
    assert len(pauses) == 50
    assert all(150 <= pause <= 300 for pause in pauses)


def test_a_service_that_is_down_costs_nothing(settings, spool):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = Client(dataclasses.replace(settings, url=f"http://127.0.0.1:{closed.getsockname()[1]}"))
        assert Sender(client, spool).drain() > 0
    assert len(spool.waiting()) == 3


def test_a_week_of_batches_fits_and_arrives(sender, service, spool, settings):
    for t in range(4, 2017):
        (settings.spool / f"queue/{t:016.3f}.json").write_text(f'{{"t":[{t - 1},{t}]}}')
    spool.add({"t": [2016, 2017]})
    assert sender.drain() == 0
    assert stored(service) == list(range(1, 2018))


def test_a_new_token_needs_no_restart(sender, service, settings, caplog):
    service.token = "rotated"
    assert sender.drain() > 0
    settings.token_file.unlink()
    assert sender.drain() > 0
    settings.token_file.write_text("rotated\n")
    assert sender.drain() == 0
    assert "secret" not in caplog.text


def test_the_environment_cannot_divert_or_replace_the_token(settings, spool, service, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login a password b")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with FakeService() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        Sender(Client(settings), spool).drain()
    assert (stored(service), proxy.attempts) == ([1, 2, 3], [])


@pytest.mark.parametrize(
    ("host", "ca_file", "expected"),
    [("127.0.0.1", CERTIFICATE, [1, 2, 3]), ("127.0.0.1", None, []), ("localhost", CERTIFICATE, [])],
    ids=["trusted", "unknown authority", "wrong name"],
)
def test_tls_is_verified(settings, spool, caplog, host, ca_file, expected):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(CERTIFICATE)
    with FakeService(tls) as service:
        url = f"https://{host}:{service.server_port}"
        Sender(Client(dataclasses.replace(settings, url=url, ca_file=ca_file)), spool).drain()
    assert stored(service) == expected
    assert ("SSLError" in caplog.text) == (not expected)


@pytest.mark.parametrize("host", ["joulebook.invalid", "192.0.2.1:80", "127.0.0.1.invalid", "localhost.invalid"])
def test_plain_http_beyond_loopback_takes_a_flag(settings, host):
    remote = dataclasses.replace(settings, url=f"http://{host}")  # making a client sends nothing
    with pytest.raises(SetupError, match="--allow-plain-http"):
        Client(remote)
    Client(dataclasses.replace(remote, allow_plain_http=True))


@pytest.mark.parametrize("url", ["joulebook.invalid", "ftp://a.invalid", "https://", "https://me:pw@a.invalid"])
def test_a_bad_url_is_refused(settings, url):
    with pytest.raises(SetupError, match="--url: expected"):
        Client(dataclasses.replace(settings, url=url))


@pytest.mark.parametrize("content", ["", "two words", "two\nlines"])
def test_a_bad_token_file_is_refused_without_showing_it(settings, content):
    settings.token_file.write_text(content)
    with pytest.raises(SetupError, match="to hold the token alone") as refusal:
        Client(settings)
    assert not content or content not in str(refusal.value)
