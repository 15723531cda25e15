"""The figures of /metrics that come from the database. No query grows with the books' history."""

from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import ColumnElement, Connection, Table, func, select

from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.queues.tables import stale_hours, stale_runs, stuck_runs
from joulebook.books.facts.readings.tables import FRESH, batches
from joulebook.books.intake.grid.tables import feeds
from joulebook.books.intake.prometheus.tables import prometheus_feeds
from joulebook.books.ledger.tables import entries
from joulebook.core.accounting.units import DAY, SECOND
from joulebook.features.notices.tables import outbox
from joulebook.features.reports import health
from joulebook.support import clock

SQLITE_SIZE = "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()"
POSTGRES_SIZE = "SELECT pg_database_size(current_database())"


def _gauge(name: str, what: str, labels: list[str], rows: Iterable[Any]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"joulebook_{name}", what, labels=labels)
    for *values, figure in rows:
        family.add_metric(values, figure)
    return family


def vitals(conn: Connection) -> Iterator[GaugeMetricFamily]:
    def count(table: Table, *where: ColumnElement[bool] | Any) -> int:
        return conn.scalar(select(func.count()).select_from(table).where(*where)) or 0

    now = clock.now()
    size = conn.exec_driver_sql(SQLITE_SIZE if conn.dialect.name == "sqlite" else POSTGRES_SIZE)
    yield _gauge("database_size_bytes", "On disk, without the write-ahead log", [], size)
    stuck = count(stuck_runs)
    backlog = {
        "batches": count(batches, FRESH),
        "hours": count(stale_hours, stale_hours.c.due <= now),
        "runs": count(stale_runs) - stuck,
        "messages": count(outbox, outbox.c.due.is_not(None)),
    }
    yield _gauge("backlog", "Work that waits for the worker", ["queue"], backlog.items())
    yield _gauge("stuck_runs", "Runs that could not be priced", [], [[stuck]])
    posted = conn.scalar(select(entries.c.posted_at).order_by(entries.c.id.desc()).limit(1)) or 0
    yield _gauge("last_entry_timestamp_seconds", "When the ledger last grew", [], [[posted / SECOND]])
    yield _gauge("nodes", "Collectors heard from in the last day", ["cluster", "state"], _nodes(conn, now))
    failures = conn.execute(select(feeds.c.zone, feeds.c.signal, feeds.c.failures))
    yield _gauge("feed_failures", "A grid feed's failures since it last worked", ["zone", "signal"], failures)
    failures = conn.execute(select(*prometheus_feeds.c["cluster", "url", "failures"]))
    yield _gauge("prometheus_failures", "A Prometheus feed's failures since it worked", ["cluster", "url"], failures)


def _nodes(conn: Connection, now: int) -> Iterator[tuple[str, str, int]]:
    for cluster in sorted({version.spec.cluster for version in load_catalog(conn, allow_empty=True).machines}):
        ages = [now - heard.last_reading for heard in health.heard_from(conn, cluster, now)]
        yield cluster, "reporting", sum(age <= health.SILENT_AFTER for age in ages)
        yield cluster, "silent", sum(health.SILENT_AFTER < age <= DAY for age in ages)
