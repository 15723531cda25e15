"""What a log gives where it lacks a name: a UID for a user, or `unassigned` for a project."""

from dataclasses import dataclass
from typing import Self

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access.tables import departures, people, projects
from joulebook.books.intake.jobs.limits import NO_PROJECT
from joulebook.db import bulk

col = pl.col


@dataclass(frozen=True)
class StandIns:
    uids: set[int]  # the people whom we know only by a number
    no_projects: set[int]
    forgotten: set[int]

    @classmethod
    def among(cls, conn: Connection, person_ids: pl.Series) -> Self:
        theirs = select(people.c.id, people.c.name).where(bulk.among(conn, people.c.id, person_ids.unique()))
        return cls(
            uids={row.id for row in conn.execute(theirs) if row.name.isdecimal()},
            no_projects=set(conn.scalars(select(projects.c.id).filter_by(name=NO_PROJECT))),
            forgotten=set(conn.scalars(select(departures.c.person_id).filter_by(how="forgotten"))),
        )

    def may_be_one(self, person_id: int, other_id: int) -> bool:
        return person_id == other_id or (person_id in self.uids) != (other_id in self.uids)

    def without_forgotten_names(self, records: pl.DataFrame) -> pl.DataFrame:
        """Erase the job names under each UID that a run's records show to be a forgotten person's."""
        if not (self.uids and self.forgotten):
            return records
        theirs = records.filter(col("person_id").is_in(self.forgotten))
        twins = records.filter(col("person_id").is_in(self.uids)).join(theirs, on=["job", "start"], how="semi")
        return records.with_columns(name=pl.when(~col("person_id").is_in(twins["person_id"].implode())).then("name"))
