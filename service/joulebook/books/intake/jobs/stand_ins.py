"""What a log gives where it lacks a name: a UID for a user, `unassigned` for a project, or a name cut short."""

from dataclasses import dataclass
from typing import Self

import polars as pl
from sqlalchemy import ColumnElement, Connection, select

from joulebook.books.access import former
from joulebook.books.access.tables import departures, people, projects
from joulebook.books.facts.runs.tables import disputes
from joulebook.books.intake.jobs.limits import NO_PROJECT
from joulebook.db import bulk

col = pl.col
CUT_MARK = "+"  # sacct ends a value with this if it is too long for its column


def is_cut_from(short: object, whole: object) -> bool:
    """Whether `short` is `whole` cut short, as `phys+` is of `physics`."""
    if not (isinstance(short, str) and isinstance(whole, str) and short.endswith(CUT_MARK)):
        return False
    return len(whole) > len(short) and whole.casefold().startswith(short[:-1].casefold())


@dataclass(frozen=True)
class StandIns:
    unnamed: set[int]  # the people whom we know only by a UID, or by a login that was cut short
    projects: dict[int, str]  # the names of the records' projects
    forgotten: set[int]  # the forgotten people, and the unnamed ones who are known to stand for them

    @classmethod
    def among(cls, conn: Connection, records: pl.DataFrame) -> Self:
        unnamed = _unnamed(conn, bulk.among(conn, people.c.id, records["person_id"].unique()))
        named = select(projects).where(bulk.among(conn, projects.c.id, records["project_id"].unique()))
        return cls(
            unnamed=set(unnamed["id"]),
            projects={row.id: row.name for row in conn.execute(named)},
            forgotten={*conn.scalars(_FORGOTTEN), *_of_forgotten(conn, unnamed)},
        )

    def may_be_one(self, person_id: int, other_id: int) -> bool:
        return person_id == other_id or (person_id in self.unnamed) != (other_id in self.unnamed)

    def stands_for_project(self, project_id: int, other_id: int) -> bool:
        name, other = self.projects[project_id], self.projects[other_id]
        return (name == NO_PROJECT and other != NO_PROJECT) or is_cut_from(name, other)

    def without_forgotten_names(self, records: pl.DataFrame) -> pl.DataFrame:
        """Erase the job names of each unnamed person who is known or here shown to be a forgotten one."""
        if not (self.unnamed and self.forgotten):
            return records
        theirs = records.filter(col("person_id").is_in(self.forgotten))
        twins = records.filter(col("person_id").is_in(self.unnamed)).join(theirs, on=["job", "start"], how="semi")
        return records.with_columns(name=pl.when(~col("person_id").is_in(twins["person_id"].implode())).then("name"))


_FORGOTTEN = select(departures.c.person_id).filter_by(how="forgotten")


def of_forgotten(conn: Connection) -> set[int]:
    """Return the unnamed people who are known to stand for someone who has been forgotten."""
    return _of_forgotten(conn, _unnamed(conn))


def _unnamed(conn: Connection, *where: ColumnElement[bool]) -> pl.DataFrame:
    found = bulk.load(conn, select(people.c.id, people.c.site, people.c.name).where(*where))
    return found.filter(col("name").str.contains(r"^\d+$") | col("name").str.ends_with(CUT_MARK))


def _of_forgotten(conn: Connection, unnamed: pl.DataFrame) -> set[int]:
    """It is known if a log once gave that UID with their login, or if one run has a record under each name."""
    if unnamed.is_empty():
        return set()
    twin, theirs = disputes.alias().c, disputes.alias().c
    same_run = (twin.cluster == theirs.cluster) & (twin.job == theirs.job) & (twin.start == theirs.start)
    twins = select(twin.person_id).where(same_run, theirs.person_id.in_(_FORGOTTEN)).distinct()
    found = set(conn.scalars(twins)) & set(unnamed["id"])
    if (past := former.holders(conn, former.UID, unnamed["name"])) is not None:
        found |= set(unnamed.join(past, on=["site", "name"], how="semi")["id"])
    return found
