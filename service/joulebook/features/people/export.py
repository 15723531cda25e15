"""Everything that is held on one person, as one JSON document."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, or_, select

from joulebook.books.access import audit, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.tables import tokens
from joulebook.db.database import Database
from joulebook.features.people import person, traces
from joulebook.features.reports import runs
from joulebook.support import clock
from joulebook.support.download import Download

Conditions = dict[Table, list[ColumnElement[bool]]]
ROWS_AT_ONCE = 2000
ABOUT = (
    "`runs` is as `joulebook jobs` gives them. `tables` has each stored row that refers to the person or that they "
    "signed: times there are Unix milliseconds, and a name's ending is its unit (_uwh is µWh, _ug is µg)."
)


def export(db: Database, caller: Caller, request: person.PersonRequest) -> Download:
    """All that is held on a person, as JSON. Secrets and their hashes are left out."""
    caller.require()
    with db.write() as conn:
        person_id = parties.find_whole(conn, caller, request.user)
        audit.record(conn, caller, "person export", f"person {person_id}", person_id=person_id)
    pieces = _document(db, caller, person_id, request.user)
    return Download(f"person-{person_id}.json", "application/json", (piece.encode() for piece in pieces))


def _document(db: Database, caller: Caller, person_id: int, user: str) -> Iterator[str]:
    with db.read() as conn:
        details = person.details(conn, caller, person_id)
    yield _json({"about": ABOUT, "exported": clock.iso(clock.now()), "person": details})[:-1] + ',\n"runs": '
    yield from _array(_runs(db, caller, user))
    with db.read() as conn:
        yield ',\n"tables": {\n"disputes": '
        disputed = (record for *_, records in traces.disputed(conn, person_id) for record in records)
        yield from _array([[record for record in disputed if record["person_id"] == person_id]])
        for table, where in _theirs(conn, caller, details).items():
            query = select(*(c for c in table.c if c.name not in ("digest", "secret"))).where(or_(*where))
            yield f',\n"{table.name}": '
            rows = conn.execute(query, execution_options={"yield_per": ROWS_AT_ONCE})
            yield from _array([row._asdict() for row in part] for part in rows.partitions(ROWS_AT_ONCE))
    yield "}}\n"


def _runs(db: Database, caller: Caller, user: str) -> Iterator[list[runs.Run]]:
    cursor = None
    while True:
        page = runs.page(db, caller, runs.RunsRequest(user=user, cursor=cursor, limit=ROWS_AT_ONCE))
        yield page["items"]
        if (cursor := page["next"]) is None:
            return


def _theirs(conn: Connection, caller: Caller, who: person.Details) -> Conditions:
    tables, ids = traces.tables(conn), person.all_ids(conn, who["id"])
    found: Conditions = {table: [table.c.person_id.in_(ids)] for table in traces.by_id(tables)}
    for table in tables:
        if "party_id" in table.c:
            found[table] = [table.c.party_id.in_(ids) & (table.c.kind != "project")]
        elif table.name == "people":
            found[table] = [table.c.id.in_(ids)]
        elif table.name == "replies":
            found[table] = [table.c.token_id.in_(select(tokens.c.id).where(tokens.c.person_id.in_(ids)))]
    for column, where in traces.signatures(tables):
        if traces.in_reach(caller, column.table):
            signed = and_(column == who["name"], caller.at_site(column.table), *where)
            found.setdefault(column.table, []).append(signed)
    return found


def _array(parts: Iterable[list[Any]]) -> Iterator[str]:
    separator = "\n"
    yield "["
    for part in filter(None, parts):
        yield separator + ",\n".join(map(_json, part))
        separator = ",\n"
    yield "]"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
