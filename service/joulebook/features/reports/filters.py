"""Which runs a list or a report is about."""

from datetime import date
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import ColumnElement, Connection, Table, false, or_

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import people, projects
from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.specs import Site
from joulebook.core.accounting.units import FOREVER
from joulebook.support import clock
from joulebook.support.fields import Day, Text


class Period(BaseModel):
    """Both days are included. A run belongs to the day on which it ends, on its site's calendar."""

    model_config = ConfigDict(extra="forbid", serialize_by_alias=True)

    first: Day = Field(date(1970, 1, 1), alias="from")
    last: Day = Field(date(2200, 1, 1), alias="to")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.last < self.first:
            raise ValueError("to: expected a day that is not before from")
        return self

    @property
    def days(self) -> tuple[int, int]:
        """The first and the last day, as the ledger numbers them."""
        return clock.day_number(self.first), clock.day_number(self.last)

    def instants(self, site: Site) -> tuple[int, int]:
        """Return the midnights at which the period begins and ends at a site."""
        return site.midnight(self.first), site.end_of(self.last)

    def covers(self, catalog: Catalog, running: bool = False) -> ColumnElement[bool]:
        """Select the runs that ended in the period. With `running`, a period that has today adds those under way."""
        now, at_sites, bounds = clock.now(), [], []
        for name, site in catalog.at(now).sites.items():
            start, end = self.instants(site.spec)
            within: ColumnElement[bool] = runs.c.end.between(start, end - 1)
            if running and start <= now < end:
                within, end = within | (runs.c.end == FOREVER), FOREVER
            at_sites.append((runs.c.site == name) & within)
            bounds += [start, end]
        # The outer bounds select nothing more, but let the database use the index on `end`.
        return runs.c.end.between(min(bounds), max(bounds)) & or_(*at_sites) if at_sites else false()


class Filter(Period):
    project: Text | None = None
    user: Text | None = None
    mine: bool = Field(False, description="Only the caller's own runs")

    def parties(self, conn: Connection, caller: Caller, table: Table) -> list[ColumnElement[bool]]:
        """Return the conditions on project and user. A name that the caller may not see is reported as unknown."""
        where = [table.c.person_id == caller.person_id] if self.mine else []
        if self.project:
            where.append(table.c.project_id == parties.find(conn, "project", self.project, caller.knows(projects)))
        if self.user:
            where.append(table.c.person_id == parties.find(conn, "user", self.user, caller.knows(people)))
        return where
