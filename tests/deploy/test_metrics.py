"""/metrics, and the alerts on it."""

import re
import subprocess
import time
from pathlib import Path

import requests
from prometheus_client.parser import text_string_to_metric_families

from joulebook.books.facts.queues.tables import stale_runs, stuck_runs
from joulebook.interfaces.api import metrics
from tests.databases import only_on
from tests.deploy.conftest import succeeds, tool
from tests.harness import ROOT, T0, batch, meter, record, toml

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
H = 3600


def text(books):
    return requests.get(f"{books.url}/metrics", timeout=60).text


def scrape(books):
    """Each figure, by its name and then its labels' values in the labels' order."""
    samples = (sample for family in text_string_to_metric_families(text(books)) for sample in family.samples)
    return {
        " ".join([s.name.removeprefix("joulebook_"), *map(s.labels.get, sorted(s.labels))]): s.value for s in samples
    }


def heard(node, ago_s):
    end = int(time.time()) - T0 - ago_s
    return batch([end - 10, end], meter("node", [0, 3000]), node=node)


def test_the_figures_follow_the_work_and_name_nobody(books, monkeypatch):
    monkeypatch.setattr(metrics, "KEEP_S", 0)
    assert scrape(books)["database_up"] == 1  # before there is a site
    books.apply(more=toml("[[feed]]", {"zone": "FR", "provider": "eco2mix", "url": books.url}))
    books.send(heard("n1", 60), heard("n2", 14 * 60), heard("n3", 16 * 60), heard("n4", 25 * H))
    books.http("POST", "readings", "jb_wrong")
    books.http("GET", "report?project=physics&user=ada")
    expected = {"requests_total readings 204": 4, "requests_total readings 401": 1, "requests_total api 500": 0}
    expected |= {"nodes vega reporting": 2, "nodes vega silent": 1, "backlog batches": 4, "backlog runs": 0}
    expected |= {
        "last_entry_timestamp_seconds": 0,
        "feed_failures intensity FR": 0,
        "stuck_runs": 0,
        "request_seconds_count api": 1,
    }
    figures = scrape(books)
    assert {name: figures[name] for name in expected} == expected
    before = time.time()
    books.record(record(1, 0, H))
    books.ok("settle")
    books.run("grid", "fetch")
    figures = scrape(books)
    assert [figures[f"backlog {queue}"] for queue in ("batches", "hours", "runs")] == [0, 0, 0]
    assert before <= figures["last_entry_timestamp_seconds"] <= time.time()
    assert (figures["feed_failures intensity FR"], figures["database_size_bytes"] > 100_000) == (1, True)
    assert not re.search(r"ada|physics|n1", text(books))
    with books.db.write() as conn:
        conn.execute(stale_runs.insert(), [{"segment": segment} for segment in (7, 8, 9)])
        conn.execute(stuck_runs.insert().values(segment=7, retry_at=0, problem="no tariff"))
    assert [scrape(books)[name] for name in ("backlog runs", "stuck_runs")] == [2, 1]


@only_on("sqlite")
def test_the_database_is_asked_seldom_and_may_be_away(books, monkeypatch):
    books.apply()
    assert scrape(books)["backlog batches"] == 0
    books.send(heard("n1", 0))
    assert scrape(books)["backlog batches"] == 0
    monkeypatch.setattr(metrics.time, "monotonic", lambda true=time.monotonic: true() + 31)
    with books.db.write() as conn:
        conn.exec_driver_sql("DROP TABLE stale_runs")
    figures = scrape(books)
    assert (figures["database_up"], "backlog batches" in figures, figures["requests_total readings 204"]) == (0, 0, 1)


@only_on("sqlite")
def test_a_token_can_be_asked_for(books, monkeypatch):
    monkeypatch.setenv("JOULEBOOK_METRICS_TOKEN", "sesame")
    for sent, status in ("", 401), ("Bearer sésame", 401), ("Bearer sesame", 200):
        assert requests.get(f"{books.url}/metrics", headers={"Authorization": sent}, timeout=60).status_code == status


@only_on("sqlite")
def test_prometheus_accepts_the_figures_and_the_alerts_name_no_others(books, tmp_path):
    books.apply()
    with books.file(served := text(books)).open() as file:
        done = subprocess.run([tool("promtool"), "check", "metrics"], stdin=file, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    watched = {name.removesuffix("_bucket") for name in re.findall(r"joulebook_\w+", ALERTS.read_text())}
    assert watched - set(re.findall(r"# TYPE (\w+)", served)) == {"joulebook_certificate_expiry_timestamp_seconds"}


def test_each_alert_fires_when_it_should_and_not_before():
    cases = Path(__file__).with_name("alerts.yml")
    succeeds(tool("promtool"), "check", "rules", ALERTS)
    succeeds(tool("promtool"), "test", "rules", cases)
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == set(
        re.findall(r"alert: (\w+)", ALERTS.read_text())
    )
