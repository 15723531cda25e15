"""The tariff whose price a run's statement uses."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, column, select, table

from joulebook import clock
from joulebook.core.catalog import Catalog
from joulebook.core.specs import Site, Tariff
from joulebook.core.tariffs import unit_of
from joulebook.db.schema import projects

# Billing's tables, which are defined a layer further out.
_closings = table("closings", *map(column, ["site", "month", "last_definition"]))
_statements = table("statements", *map(column, ["site", "month", "project_id", "project"]))


def invoiced(conn: Connection, catalog: Catalog, account: dict[str, Any], began: int) -> tuple[Tariff, Site]:
    """As `billing.periods.Period.price` chooses it: a backdated price posts no entry, and closing a month fixes it."""
    name, project_id = account["site"], account["project_id"]
    month = {"site": name, "month": f"{clock.EPOCH + timedelta(days=account['day']):%Y-%m}"}
    then = catalog
    if last := conn.scalar(select(_closings.c.last_definition).filter_by(**month)):
        then = Catalog([v for v in catalog.sites if v.id <= last], (), [v for v in catalog.tariffs if v.id <= last], ())
    project = conn.scalar(select(_statements.c.project).filter_by(**month, project_id=project_id))
    project = project or conn.execute(select(projects.c.name).filter_by(id=project_id)).scalar_one()
    tariff, site = then.tariff_for(name, project, began), then.at(began).sites[name].spec
    if unit_of(tariff, site) == account["unit"]:
        return tariff, site
    return catalog.tariff(account["tariffs_id"], account["tariff"]), catalog.site[account["site_id"]].spec
