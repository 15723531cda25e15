"""Importing a log of jobs."""

from typing import BinaryIO

from pydantic import Field

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.intake.jobs.log import Log, Options
from joulebook.books.intake.jobs.store import store
from joulebook.books.settlement.settle import settle
from joulebook.db.database import Database
from joulebook.files import streams
from joulebook.files.outcome import Imported, Outcome
from joulebook.files.table import HEADER_WITHIN
from joulebook.schedulers import formats
from joulebook.support import clock
from joulebook.support.errors import Invalid
from joulebook.support.fields import Text


class JobsFile(Options):
    cluster: Text | None = None
    format: formats.Name | None = Field(None, description="By default, told from the first lines")


@operation("scheduler")
def import_jobs(db: Database, caller: Caller, file: BinaryIO, request: JobsFile) -> Imported:
    """Store and charge the file's runs, a chunk at a time. Importing it again finishes an import that was cut short."""
    with db.read() as conn:
        catalog = load_catalog(conn)
    cluster = caller.cluster_to_write(request.cluster, catalog)
    timezone = catalog.at(clock.now()).sites[min(catalog.sites_of(cluster))].spec.timezone
    others = {version.spec.cluster for version in catalog.machines} - {cluster}
    content, outcome = streams.unpacked(file), Outcome()
    name = request.format or guess_format(content, request)
    reader = formats.named(name)
    for option in Options.model_fields:
        if getattr(request, option) and option not in getattr(reader, "OPTIONS", []):
            raise Invalid(f"--{option.replace('_', '-')} does not apply to a log of the format {name}")
    try:
        for rows in reader.read(Log(content, request, cluster, others, timezone, outcome, catalog)):
            store(db, cluster, rows, outcome)
    except Invalid as error:
        if not outcome.stored:
            raise
        settle(db)
        raise Invalid(
            f"{error}\n{outcome.stored:,} records before that were stored; a new import adds the rest"
        ) from None
    settle(db)
    return outcome.summary()


def guess_format(content: streams.Content, options: Options) -> str:
    if options.columns or options.delimiter:
        return "sacct"
    if not content.peek():
        raise Invalid("expected a log of jobs, but the file is empty")
    head = content.peek().decode("utf-8-sig", "replace").splitlines()[:HEADER_WITHIN]
    found = (name for name in formats.NAMES if formats.named(name).recognises(head))
    # If no reader recognises the file, choose the one whose error will best say what is missing.
    return next(found, "sacct" if any(line.count("|") > 2 for line in head) else "csv")
