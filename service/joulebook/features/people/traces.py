"""Where the database speaks of a person. Its tables are read from the database itself, so that none is missed."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, MetaData, Table, exists, false, func, or_, select

from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import replies
from joulebook.books.facts.runs.tables import disputes

# The books and their sums, which change only by new entries; and runs, whose change must cause those entries.
BOOKS = {"entries", "daily", "rollups", "runs", "departures"}
Record = dict[str, Any]


def tables(conn: Connection) -> list[Table]:
    """Each before those that it refers to."""
    found = MetaData()
    found.reflect(conn)
    return found.sorted_tables[::-1]


def by_id(among: list[Table], but: Collection[str] = ()) -> list[Table]:
    return [table for table in among if "person_id" in table.c and table.name not in but]


def hand_over(conn: Connection, table: Table, old: int, new: int) -> None:
    """Where both have a row for the same thing, `new` keeps their own."""
    if "person_id" in table.primary_key.columns:
        theirs = table.alias()
        same = (theirs.c[c.name] == (new if c.name == "person_id" else c) for c in table.primary_key)
        conn.execute(table.delete().where(table.c.person_id == old, exists().where(*same)))
    conn.execute(table.update().filter_by(person_id=old).values(person_id=new))


def signatures(among: list[Table]) -> Iterator[tuple[Column[Any], list[ColumnElement[bool]]]]:
    """The columns that say by name who did something, each with the rows in which it does."""
    for table in among:
        if table.name == "tokens":  # a staff token's label is what it signs with
            yield table.c.name, [table.c.role.in_(["admin", "billing"])]
        yield from ((c, []) for c in table.c if c.name == "by" or (c.name.endswith("_by") and c.name != "set_by"))


def rename_signatures(conn: Connection, caller: Caller, among: list[Table], old: Collection[str], new: str) -> int:
    """Gives how many were out of the reach of one site's admin."""
    for column, where in signatures(among):
        if in_reach(caller, table := column.table):
            conn.execute(table.update().where(column.in_(old), *where, caller.at_site(table)).values({column: new}))
    return count_signatures(conn, among, old)


def count_signatures(conn: Connection, among: list[Table], names: Collection[str]) -> int:
    counts = (select(func.count()).where(column.in_(names), *where) for column, where in signatures(among))
    return sum(conn.execute(count).scalar_one() for count in counts)


def in_reach(caller: Caller, table: Table) -> bool:
    return caller.site is None or "site" in table.c


def rename_in_replies(conn: Connection, old: Collection[str], new: str) -> None:
    """They are not deleted, or a request sent again would be carried out again.

    An admission's is, as it has the job's name, and the login within sentences. A second hold would soon expire.
    """
    asked_for = [f'"user":{json.dumps(name, ensure_ascii=False)}' for name in old]
    theirs = or_(false(), *(replies.c.request.contains(text, autoescape=True) for text in asked_for))
    conn.execute(replies.delete().where(theirs, replies.c.reply.contains('"admitted"')))
    for column in (replies.c.request, replies.c.reply):
        for quoted in {json.dumps(name, ensure_ascii=escaped) for name in old for escaped in (True, False)}:
            renamed = func.replace(column, quoted, json.dumps(new))
            conn.execute(replies.update().where(column.contains(quoted, autoescape=True)).values({column: renamed}))


def mentions(conn: Connection, caller: Caller, among: list[Table], names: Collection[str]) -> dict[str, int]:
    """How many of the reasons and notes that admins have typed contain one of the names as a word."""
    typed = [c for table in among for c in table.c if c.name in ("reason", "note")] if names else []
    counts = {}
    for column in typed:
        query = select(column).where(or_(*(column.contains(name, autoescape=True) for name in names)))
        texts = conn.scalars(query.where(caller.at_site(column.table)) if "site" in column.table.c else query)
        counts[f"{column.table.name}.{column.name}"] = sum(_has_word(text, names) for text in texts)
    return {where: count for where, count in counts.items() if count}


def _has_word(text: str, names: Collection[str]) -> bool:
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in names)


def disputed(conn: Connection, person_id: int) -> list[tuple[str, str, list[Record]]]:
    """The cluster, job and records of each disputed job that has a record of theirs."""
    rows = conn.execute(select(disputes).where(disputes.c.records.contains(f'"person_id": {person_id},')))
    return [(cluster, job, json.loads(records)) for cluster, job, records in rows]


def change_disputed(conn: Connection, person_id: int, changed: Callable[[Record], Record]) -> None:
    for cluster, job, records in disputed(conn, person_id):
        kept = [changed(record) if record["person_id"] == person_id else record for record in records]
        conn.execute(disputes.update().filter_by(cluster=cluster, job=job).values(records=json.dumps(kept)))
