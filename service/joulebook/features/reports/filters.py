"""Which runs a list or a report is about."""

from datetime import date
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import ColumnElement, Connection, Table

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import people, projects
from joulebook.core.accounting.specs import Site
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
        """Since 1970, as the ledger counts them."""
        return clock.day_number(self.first), clock.day_number(self.last)

    def instants(self, site: Site) -> tuple[int, int]:
        """From its first midnight up to its last."""
        return site.midnight(self.first), site.end_of(self.last)


class Filter(Period):
    project: Text | None = None
    user: Text | None = None
    mine: bool = Field(False, description="Only the caller's own runs")

    def parties(self, conn: Connection, caller: Caller, table: Table) -> list[ColumnElement[bool]]:
        """A name that the caller has nothing to do with is as unknown as one that does not exist."""
        where = [table.c.person_id == caller.person_id] if self.mine else []
        if self.project:
            where.append(table.c.project_id == parties.find(conn, "project", self.project, caller.knows(projects)))
        if self.user:
            where.append(table.c.person_id == parties.find(conn, "user", self.user, caller.knows(people)))
        return where
