"""Polling: gaps, revisions, failures, secrets and settings."""

import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from joulebook.books.intake.grid import http, poll
from joulebook.db.database import Database
from tests.books.intake.grid.providers import KEY, reply, when
from tests.books.intake.grid.steps import fetch, run, set_up, status
from tests.databases import only_on
from tests.harness import BIN, KWH, iso, record, site_file, toml

H, DAY = 3600, 86_400
FEED = ("FR", "intensity")


def hours(values, **fields):
    return [{"datetime": iso(hour * H), "carbonIntensity": value, **fields} for hour, value in values.items()]


@pytest.fixture
def feed(providers, set_clock):
    set_clock(iso(2 * H))
    return providers.feed("electricity-maps", signals=["intensity"])


def test_a_provider_that_is_down_means_the_fallback_and_then_one_correction(books, providers, feed):
    set_up(books, "FR", feed, site={"intensity_g_per_kwh": 400}, tariffs=[{"method": "cba"}])
    providers.instead = lambda *_: reply("<html>down</html>", 503)
    assert books.run("grid", "fetch").status == 1
    run(books, iso(0), iso(H), kwh=2)
    assert "1.0 h take the fallback" in books.ok("grid", "status")
    assert "answered 503" in books.ok("grid", "status")

    providers.instead, providers.maps = None, hours({0: 250})
    assert [fetch(books)["intensity"]["stored"] for _ in range(2)] == [1, 0]
    entries = books.json("explain", 1)["entries"]
    assert [(entry["kind"], entry["amount"]) for entry in entries] == [("charge", 800), ("correction", -300)]
    assert (books.json("verify")["ok"], status(books)["covered_share"], status(books)["feed"]["failures"]) == (
        True,
        1,
        0,
    )


def test_a_revision_corrects_but_a_repeat_overrules_nobody(books, providers, feed, set_clock):
    set_up(books, "FR", feed)
    run(books, iso(0), iso(H))

    def grams_at(hour):
        set_clock(iso(hour * H))
        fetch(books)
        return books.part(1)["operational_g"]

    providers.maps = hours({0: 50}, isEstimated=True)
    assert grams_at(2) == 50
    providers.maps = hours({0: 60})
    assert grams_at(3) == 60
    set_clock(iso(4 * H))
    books.import_grid((0, H, 65))
    assert grams_at(5) == 65
    providers.maps = hours({0: 70})
    assert grams_at(71) == 70
    providers.maps = hours({0: 80})
    assert grams_at(73) == 70  # past the three days
    assert fetch(books, "--from", "2026-01-01")["intensity"]["stored"] == 1
    assert books.part(1)["operational_g"] == 80


def test_gaps_are_filled_around_imported_history_and_not_asked_for_again_at_once(books, providers, feed, set_clock):
    set_clock(iso(100 * DAY))
    providers.maps = hours({0: 10, 1: 999, 2: 30, 100 * 24 - 1: 5})
    set_up(books, "FR", feed)
    books.import_grid((H, 2 * H, 20), (4 * H, 97 * DAY, 1))
    set_clock(iso(100 * DAY + 1))
    fetch(books)
    run(books, iso(0), iso(4 * H), kwh=4)
    fetch(books)
    assert books.part(1)["operational_g"] == 10 + 20 + 30 + 100
    assert status(books)["gaps"] == [{"start": iso(3 * H), "end": iso(4 * H)}]

    providers.maps += hours({3: 40})
    fetch(books)
    assert [query["start"][:10] for _, query in providers.calls] == [*["2026-04-08"] * 2, "2026-01-01", "2026-04-08"]
    set_clock(iso(107 * DAY + 1))
    fetch(books)
    assert books.part(1)["operational_g"] == 10 + 20 + 30 + 40


@only_on("sqlite")
def test_fetching_again_goes_on_where_the_rate_limit_stopped_it(books, providers, feed, set_clock):
    set_clock(iso(405 * DAY))
    providers.maps = hours({0: 10})
    set_up(books, "FR", feed)
    assert fetch(books, "--from", "2026-01-01")["intensity"]["left_before"] == iso(12 * DAY)
    assert fetch(books)["intensity"]["stored"] == 1


def answer_for_day_15(providers, answer):
    def instead(path, request):
        inside = when(request.args["start"]) <= when(iso(15 * DAY)) < when(request.args["end"])
        return answer if inside else providers._electricity_maps(path, request)

    providers.instead = instead


@only_on("sqlite")
@pytest.mark.parametrize(("code", "failed_polls"), [(400, 0), (403, 0), (200, 0), (500, 3)])
def test_an_old_period_that_keeps_failing_blocks_nothing(books, providers, feed, set_clock, code, failed_polls):
    set_clock(iso(33 * DAY))
    providers.maps = hours({0: 10, 32 * 24: 20})
    answer_for_day_15(providers, reply([], code))
    set_up(books, "FR", feed)
    run(books, iso(0), iso(H))
    assert [books.run("grid", "fetch").status for _ in range(failed_polls + 1)] == [1] * failed_polls + [0]
    state = status(books)["feed"]
    assert (books.part(1)["operational_g"], state["failures"]) == (10, 0)
    assert f"values from {iso(10 * DAY)} to {iso(20 * DAY)} could not be had" in state["error"]
    providers.calls.clear()
    assert (fetch(books)["intensity"]["notes"], len(providers.calls)) == ([], 1)
    assert books.run("grid", "fetch", "--from", "2026-01-01").status == 1


@only_on("sqlite")
def test_a_rate_limit_never_skips_a_period(books, providers, feed, set_clock):
    set_clock(iso(33 * DAY))
    answer_for_day_15(providers, reply("", 429))
    set_up(books, "FR", feed | {"from": "2026-01-01"})
    assert [books.run("grid", "fetch").status for _ in range(5)] == [1] * 5


@only_on("sqlite")
def test_a_refusal_of_the_past_leaves_the_present(books, providers, feed, set_clock):
    set_clock(iso(20 * DAY))
    providers.maps = hours({19 * 24: 20})
    answer_for_day_15(providers, reply("", 403))
    set_up(books, "FR", feed | {"from": "2026-01-01"})
    assert fetch(books)["intensity"]["stored"] == 1
    assert providers.calls[0][1]["start"] == "2026-01-18T00:00:00Z"


@only_on("sqlite")
def test_failures_back_off_to_an_hour_or_to_what_the_provider_asks(books, providers, feed):
    set_up(books, "FR", feed)

    def minutes_after(answer):
        providers.instead = answer and (lambda *_: answer)
        poll.claim(books.db, FEED, even_if_early=True).run()
        return [iso(2 * H + 60 * minutes) for minutes in range(121)].index(status(books)["feed"]["next_poll"])

    assert [minutes_after(reply("", 500)) for _ in range(8)] == [1, 2, 4, 8, 16, 32, 60, 60]
    assert minutes_after(None) == 15
    assert minutes_after(reply("", 429, {"Retry-After": "5400"})) == 90


def test_of_several_processes_one_polls_and_another_takes_over_if_it_dies(books, feed, set_clock):
    set_up(books, "FR", feed)
    processes = [Database(books.db_url) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sum(map(bool, pool.map(lambda db: poll.claim(db, FEED), processes))) == 1
    for db in processes:
        db.engine.dispose()
    assert poll.due(books.db) == []
    set_clock(iso(2 * H + 600))
    assert poll.due(books.db) == [FEED]


@only_on("sqlite")
def test_a_provider_that_hangs_holds_up_neither_other_feeds_nor_settlement_nor_shutdown(books, providers):
    asked, released = threading.Event(), threading.Event()

    def hang(path, request):
        if path.endswith("forecast"):
            asked.set()
            released.wait()
        return reply({"zone": "FR", "data": hours({0: 250})})

    providers.instead = hang
    set_up(books, "FR", providers.feed("electricity-maps"))
    admin = {"Authorization": f"Bearer {books.token('admin')}"}
    command = [BIN / "joulebook", "serve", "--port", "0", "--settle-every", "0.05"]
    with subprocess.Popen(command, env=os.environ | books.env, stdout=subprocess.PIPE, text=True) as service:
        try:
            url = service.stdout.readline().split()[-1]
            assert asked.wait(60)
            body = {"runs": [record(1, 0, H, energy_j=KWH)]}
            assert requests.post(f"{url}/v1/runs", json=body, headers=admin, timeout=60).ok
            for _ in range(600):
                if books.json("explain", 1)["entries"] and status(books)["feed"]["fetched"]:
                    break
                time.sleep(0.05)
            assert books.json("explain", 1)["entries"]
            assert status(books)["feed"]["fetched"]
            service.terminate()
            assert service.wait(60) == 0
            assert status(books, "forecast")["feed"]["error"] is None  # so nothing waited for its time-out
        finally:
            service.kill()
            released.set()


@only_on("sqlite")
def test_replies_that_cannot_be_used(books, providers, feed, monkeypatch):
    set_up(books, "FR", feed)
    monkeypatch.setattr(http, "MAX_REPLY", 2**20)
    for answer, message in [
        (reply("<html>Sign in to the network</html>"), "answered 200: a reply that is not JSON"),
        (reply([]), "reply cannot be used"),
        (reply({"zone": "FR", "data": hours({0: "high"})}), "data[0].carbonIntensity: Input should be a valid number"),
        (reply({"zone": "FR", "data": hours({0: 13579})}), "1 values were refused: g_per_kwh: expected 0 to 5000"),
        (reply({"zone": "FR", "data": hours({0: None})}), "there are no values from"),
        (reply(" " * 2**21), "the reply passed 1 MiB"),
        (reply("", 302, {"Location": providers.server.url_for("/else/where")}), "answered 302"),
    ]:
        providers.instead = lambda *_, answer=answer: answer
        assert message in books.run("grid", "fetch").err
    assert (status(books)["sources"], len(providers.calls)) == ([], 7)

    released = threading.Event()
    providers.instead = lambda *_: released.wait() and reply("")
    monkeypatch.setattr(http, "SILENCE_S", 0.05)
    assert "timed out" in books.run("grid", "fetch").err
    released.set()


@only_on("sqlite")
def test_a_key_is_never_stored_or_shown(books, providers, feed, monkeypatch):
    set_up(books, "FR", feed)
    providers.instead = lambda _, request: reply({"error": f"bad key {request.headers['auth-token']}"}, 401)
    assert "answered 401: bad key ***" in books.run("grid", "fetch").err
    with books.db.read() as conn:
        assert KEY not in "".join(conn.connection.driver_connection.iterdump())
    monkeypatch.delenv("JOULEBOOK_ELECTRICITY_MAPS_TOKEN")
    assert "expected JOULEBOOK_ELECTRICITY_MAPS_TOKEN in the environment" in books.run("grid", "fetch").err


def test_changing_a_feed_reprices_nothing(books, providers, feed):
    providers.maps = hours({0: 50})
    assert "Added feed FR intensity" in set_up(books, "FR", feed)
    run(books, iso(0), iso(H))
    fetch(books)
    assert set_up(books, "FR", feed) == "Nothing has changed.\n"
    file = books.file(site_file(more=toml("[[feed]]", providers.feed("eco2mix", zone="FR"))))
    applied = books.json("apply", file, "--from", "2020-01-01")
    assert ([(c["kind"], c["change"]) for c in applied["changes"]], applied["corrections"]) == (
        [("feed", "changed")],
        [],
    )
    books.ok("apply", books.file(toml("[site.south]", {"zone": "FR"})))
    assert status(books)["feed"]["provider"] == "eco2mix"
    books.ok("apply", books.file(site_file(more=toml("[site.south]", {"zone": "FR"}))))
    assert (status(books)["feed"], books.part(1)["operational_g"]) == (None, 50)


@only_on("sqlite")
def test_a_sites_admin_sees_and_fetches_only_its_zone(books, providers, feed):
    books.apply(more=toml("[site.south]", {"zone": "ES"}) + toml("[[feed]]", feed | {"zone": "FR"}))
    south = books.token("admin", site="south")
    assert [row["zone"] for row in books.http("GET", "grid", south).json()] == ["ES"]
    assert books.http("POST", "grid/fetch", south, json={"zone": "FR"}).status_code == 404
    assert not providers.calls
    assert books.http("POST", "grid/fetch", json={}).json()[0]["provider"] == "electricity-maps"


@only_on("sqlite")
def test_wrong_feeds_are_refused(books):
    maps = {"provider": "electricity-maps"}
    for feeds, message in [
        ([{"provider": "rte"}], "feed[0].provider: expected one of electricity-maps, neso"),
        ([{"provider": "neso"}], "NESO covers only GB, not FR"),
        ([{"provider": "watttime"}], "region: expected WattTime's name"),
        ([{"provider": "eco2mix", "signals": ["forecast"]}], "has no forecast"),
        ([maps | {"basis": "marginal"}], "basis: expected lifecycle or direct"),
        ([maps | {"zone": "DE"}], "feed[0].zone: expected one of FR"),
        ([maps | {"signals": ["price"]}], "prices need a site with price_per_kwh"),
        ([maps, {"provider": "eco2mix"}], "feed[1].signals: an earlier feed gives the intensity of FR"),
        ([maps | {"regoin": "x"}], "the nearest is region"),
        ([maps | {"token": KEY}], "feed[0].token: no such key"),
        ([maps | {"url": f"https://me:{KEY}@mirror.invalid"}], "with no user, password or query"),
        ([maps | {"url": "http://mirror.invalid"}], "url: expected https"),
    ]:
        text = site_file(more="".join(toml("[[feed]]", {"zone": "FR"} | feed) for feed in feeds))
        result = books.run("apply", books.file(text))
        assert (result.status, message in result.err, KEY in result.err) == (1, True, False), result
