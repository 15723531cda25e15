"""Importing the readings of past days from a Prometheus server."""

from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from typing import Self

from pydantic import BaseModel, ValidationError, model_validator
from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation, rehearsed_if_dry_run
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.readings.blocks import PERIOD
from joulebook.books.intake.imports.recording import Import, Loaded, Upload
from joulebook.books.intake.imports.tables import imports
from joulebook.books.intake.prometheus import imported
from joulebook.books.intake.prometheus.feeds import load_sources
from joulebook.books.intake.prometheus.names import Names, nodes_of
from joulebook.books.intake.prometheus.reader import Findings, Reader, windows
from joulebook.books.intake.prometheus.server import Server
from joulebook.books.intake.prometheus.sources import Source
from joulebook.core.accounting.units import DAY, FOREVER
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.errors import Invalid, NotFound, Unavailable
from joulebook.support.fields import Day, Text, describe_all

NAMES_SHOWN = 10


class HistoryRequest(BaseModel, extra="forbid"):
    """Both days are included, on the calendar of the cluster's site."""

    url: str
    cluster: Text | None = None
    since: Day
    until: Day | None = None
    tenant: Text | None = None
    dry_run: bool = False

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.until and self.until < self.since:
            raise ValueError("expected a last day that is not before the first")
        return self


class FoundMeters(TypedDict):
    exporter: str
    kind: str
    meters: int
    nodes: list[str]


class History(Loaded):
    """`stored` and `unchanged` count batches. `start` and `end` are the times of the first and last readings."""

    found: list[FoundMeters]
    unmatched: list[str]
    samples: int
    start: str | None
    end: str | None


@operation()
@rehearsed_if_dry_run
def import_history(
    db: Database, caller: Caller, request: HistoryRequest, report: Callable[[float], None] = lambda _: None
) -> History:
    """Store the readings, and correct the runs that they meter. `report` is told what fraction has been read.

    If the same import was cut short, this goes on where that stopped.
    """
    with db.read() as conn:
        catalog = load_catalog(conn)
        cluster = caller.cluster_to_write(request.cluster, catalog)
        source, sites = _source(conn, cluster, request), catalog.sites_of(cluster)
        site = catalog.at(clock.now()).sites[min(sites)].spec
        start = site.midnight(request.since)
        end = min(site.midnight(request.until + timedelta(1)) if request.until else FOREVER, clock.now())
        nodes = nodes_of(conn, catalog, cluster, start)
    if start >= end:
        raise Invalid(f"expected a first day that has begun, got {request.since}")
    upload = Upload(name=f"{source.url[:100]} from {request.since}", dry_run=request.dry_run)
    importing = Import(db, caller, upload, "readings", cluster, sites)
    resumed = _resume(db, importing, upload.name, cluster)
    with closing(Server(source)) as server:
        reader = Reader(source, server, Names(source, nodes), "import")
        _read(reader, importing, windows(max(start, resumed or start), end, PERIOD), report)
    findings = reader.findings
    if importing.id is None:
        raise NotFound(_why_nothing(source, findings, start, end))
    for note in _notes(source, findings, nodes, start if resumed is None else FOREVER):
        importing.outcome.note(note)
    return History(
        **importing.finish(),
        found=[
            FoundMeters(exporter=exporter, kind=kind, meters=sum(map(len, ids.values())), nodes=sorted(ids))
            for (exporter, kind), ids in sorted(findings.meters.items())
        ],
        unmatched=sorted(findings.unmatched),
        samples=findings.samples,
        start=clock.iso(findings.start) if findings.meters else None,
        end=clock.iso(findings.end) if findings.meters else None,
    )


def _source(conn: Connection, cluster: str, request: HistoryRequest) -> Source:
    """Take the site file's table for this server, or else one for the cluster, which names its nodes the same way."""
    url = request.url.rstrip("/")
    theirs = [source for source in load_sources(conn) if source.cluster == cluster]
    given = next((source for source in theirs if source.url.rstrip("/") == url), theirs[0] if theirs else None)
    fields = (given.model_dump() if given else {}) | {"cluster": cluster, "url": url}
    try:
        return Source.model_validate(fields | ({"tenant": request.tenant} if request.tenant else {}))
    except ValidationError as error:
        raise Invalid(describe_all(error.errors())) from None


def _resume(db: Database, importing: Import, name: str, cluster: str) -> int | None:
    """Take over an unfinished import of the same name. Return the start of the period in which it stopped."""
    same = select(imports).filter_by(kind="readings", target=cluster, file=name, finished=False, undone_at=None)
    with db.read() as conn:
        if not (row := conn.execute(same.order_by(imports.c.id.desc())).first()):
            return None
        start = (imported.last_period(conn, row.id) or PERIOD) - PERIOD
    importing.id, importing.outcome.stored, importing.outcome.unchanged = row.id, row.stored, row.unchanged
    importing.outcome.note(f"this went on with import {row.id}, which had reached {clock.iso(start)}")
    return start


def _read(reader: Reader, importing: Import, spans: list[tuple[int, int]], report: Callable[[float], None]) -> None:
    for done, (start, end) in enumerate(spans, 1):
        try:
            for rows in filter(None, reader.rows(start, end)):
                imported.store(importing, rows)
        except Unavailable as error:
            if importing.id is None or importing.steps.dry_run:
                raise
            advice = (
                f"import {importing.id} has the readings up to {clock.iso(start)}; the same command goes on from there"
            )
            raise Unavailable(f"{error}\n{advice}") from None
        report(done / len(spans))


def some_of(names: set[str]) -> str:
    shown = ", ".join(name if name.isprintable() else ascii(name) for name in sorted(names)[:NAMES_SHOWN])
    return shown + (f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else "")


def _unmatched_note(source: Source, names: set[str]) -> str:
    advice = "if they are its nodes, set nodes or node_pattern in the site file's [[prometheus]]"
    return (
        f"these names match no node of {source.cluster}, or hosts in two domains share them: {some_of(names)}; {advice}"
    )


def _why_nothing(source: Source, findings: Findings, start: int, end: int) -> str:
    nothing = f"{source.url} has no energy or power of {source.cluster} from {clock.iso(start)} to {clock.iso(end)}"
    if findings.unmatched:
        return f"{nothing}: {_unmatched_note(source, findings.unmatched)}"
    return (
        f"{nothing}; check the days, the server's retention and the tenant, or describe your exporter in the site file"
    )


def _notes(source: Source, findings: Findings, nodes: set[str], start: int) -> list[str]:
    metered = {node for ids in findings.meters.values() for node in ids}
    own = {metric.name for metrics in source.exporter.values() for metric in metrics}
    notes = [_unmatched_note(source, findings.unmatched)] if findings.unmatched else []
    if missing := own - findings.metrics:
        notes.append(f"the server has no samples of {some_of(missing)}")
    if silent := nodes - metered:
        notes.append(f"no meter was found for these nodes: {some_of(silent)}")
    if metered and findings.start > start + DAY:
        notes.append(f"the first readings are of {clock.iso(findings.start)}; the server may keep no older ones")
    if plain := metered - findings.job_nodes:
        notes.append(f"with no metrics of jobs, runs split energy by the log's CPU time and GPUs on: {some_of(plain)}")
    return notes
