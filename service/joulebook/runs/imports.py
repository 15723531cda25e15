"""Importing a log of jobs."""

from itertools import chain, islice
from typing import BinaryIO, Literal

from pydantic import BaseModel, Field

from joulebook import clock
from joulebook.access.caller import Caller
from joulebook.db.database import Database
from joulebook.fields import Text
from joulebook.files import table
from joulebook.files.outcome import Outcome
from joulebook.ledger.settle import settle
from joulebook.runs import csv, sacct
from joulebook.runs.sacct_lines import header_in
from joulebook.runs.store import store
from joulebook.sites.store import load_catalog

Format = Literal["sacct", "csv"]


class JobsFile(BaseModel, extra="forbid"):
    cluster: Text | None = None
    format: Format | None = Field(None, description="By default, told from the first lines")
    columns: str | None = Field(None, description="The fields of a sacct dump with no header, with commas between")


def import_jobs(db: Database, caller: Caller, file: BinaryIO, request: JobsFile) -> Outcome:
    """Store and charge the file's runs, a chunk at a time. Importing it again finishes an import that was cut short."""
    caller.require("scheduler")
    with db.read() as conn:
        catalog = load_catalog(conn)
    cluster = caller.cluster_to_write(request.cluster, catalog)
    timezone = catalog.at(clock.now()).sites[min(catalog.sites_of(cluster))].spec.timezone
    lines = table.lines(file)
    head = list(islice(lines, table.HEADER_WITHIN))
    outcome = Outcome()
    if (request.format or _guess(head, request)) == "sacct":
        columns = request.columns.split(",") if request.columns else None
        others = {version.spec.cluster for version in catalog.machines} - {cluster}
        chunks = sacct.read(chain(head, lines), timezone, cluster, others, columns, outcome)
    else:
        chunks = csv.read(chain(head, lines), timezone, outcome)
    for rows in chunks:
        store(db, cluster, rows, outcome)
    settle(db)
    return outcome


def _guess(head: list[str], request: JobsFile) -> Format:
    """Both have a job id in their header, but only our CSV has projects, or cores by that name."""
    if header := header_in(head):
        return "csv" if {"project", "cores"} & set(header.columns) else "sacct"
    return "sacct" if request.columns or any(line.count("|") > 2 for line in head) else "csv"
