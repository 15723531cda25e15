"""Importing a file of intensities or prices."""

from typing import BinaryIO

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation, rehearsed_if_dry_run
from joulebook.books.catalog.store import load_catalog
from joulebook.books.intake.grid.imports import GridFile, read
from joulebook.books.intake.grid.store import deliver, sites_in
from joulebook.books.intake.imports.recording import Import, Loaded, Upload
from joulebook.db.database import Database


class GridUpload(GridFile, Upload):
    """`region` is the provider's name for the place, where that is not the zone."""


@operation()
@rehearsed_if_dry_run
def import_grid(db: Database, caller: Caller, file: BinaryIO, request: GridUpload) -> Loaded:
    with db.read() as conn:
        sites = sites_in(load_catalog(conn), caller, request.zone)
    delivery = Import(db, caller, request, "grid", request.zone, set(sites))
    for signal, rows in read(file, request, list(sites.values()), delivery.outcome):
        if signal == "forecast":
            delivery.outcome.note("forecasts were stored apart, and price no bill")
        elif (rows.frame["basis"] == "marginal").any():
            delivery.outcome.note("marginal values were stored, and price no bill")
        deliver(delivery, caller, request.zone, signal, rows)
    return delivery.finish()
