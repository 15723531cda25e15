"""The tariff whose price a run's statement uses."""

from typing import Any

from sqlalchemy import Connection, column, select, table

from joulebook.books.access.tables import projects
from joulebook.core.accounting.billed import billed
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.specs import Site, Tariff
from joulebook.support import clock

# Billing's tables, which are defined a layer further out.
_closings = table("closings", *map(column, ["site", "month", "last_definition"]))
_statements = table("statements", *map(column, ["site", "month", "project_id", "project"]))


def invoiced(conn: Connection, catalog: Catalog, account: dict[str, Any], began: int) -> tuple[Tariff, Site]:
    project_id = account["project_id"]
    month = {"site": account["site"], "month": clock.month_of(account["day"])}
    last = conn.scalar(select(_closings.c.last_definition).filter_by(**month))
    project = conn.scalar(select(_statements.c.project).filter_by(**month, project_id=project_id))
    project = project or conn.execute(select(projects.c.name).filter_by(id=project_id)).scalar_one()
    terms = (account[name] for name in ("unit", "site_id", "tariffs_id", "tariff"))
    return billed(catalog, catalog.up_to(last) if last else catalog, project, began, *terms)
