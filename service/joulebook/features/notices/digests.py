"""A digest of the past month, for everyone who ran something in it."""

from datetime import date, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access import parties
from joulebook.books.access.tables import people
from joulebook.books.catalog.store import load_catalog
from joulebook.books.ledger.tables import daily
from joulebook.core.accounting.ledger import TOTALS
from joulebook.core.accounting.units import DAY
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.features.notices.facts import Funds
from joulebook.features.notices.outbox import queue
from joulebook.features.notices.settings import MessageSettings
from joulebook.features.notices.tables import outbox
from joulebook.features.reports.totals import sums_by
from joulebook.support import clock

col = pl.col
WAIT_FOR_LATE_RECORDS = DAY
SEND_WITHIN = 14 * DAY
PEOPLE_AT_ONCE = 300


def due(conn: Connection, marks: dict[str, int], now: int) -> dict[str, tuple[str, date, int]]:
    """Find the sites whose monthly digest is due.

    Each key is the name of the site's mark. Its value is the site, the first day of the next month, and that day's
    start.
    """
    owed = {}
    for name, site in load_catalog(conn, allow_empty=True).at(now).sites.items():
        first = clock.moment(now - WAIT_FOR_LATE_RECORDS, ZoneInfo(site.spec.timezone)).date().replace(day=1)
        ended, mark = site.spec.midnight(first), f"digest of {name}"
        # Allow half a month after the last digest, so that changing the time zone does not send the same month again.
        if ended > max(marks["switched on"], marks.get(mark, 0) + SEND_WITHIN, now - SEND_WITHIN):
            owed[mark] = name, first, ended
    return owed


def digest(db: Database, settings: MessageSettings, site: str, end: date, ended: int, now: int) -> None:
    """Queue a digest of the month before `end` for each person of a site who has had none since it `ended`."""
    with db.read() as conn:
        facts = _facts(conn, site, end, now)
    ids, o = list(facts), outbox.c
    for first in range(0, len(ids), PEOPLE_AT_ONCE):
        some = ids[first : first + PEOPLE_AT_ONCE]
        with db.write(chore=True) as conn:
            had_one = select(o.person_id).where(o.person_id.in_(some), o.created_at >= ended, o.kind == "digest")
            told = set(conn.scalars(had_one))
            queue(conn, settings, "digest", {id_: facts[id_] for id_ in some if id_ not in told}, now)


def _facts(conn: Connection, site: str, end: date, now: int) -> dict[int, Any]:
    """Return each person's digest. It covers their runs at every site."""
    start = _month_before(end)
    used, before = _use(conn, site, start, end), _use(conn, site, _month_before(start), start)
    totals, earlier = (sums_by(rows.with_columns(key="person_id")) for rows in (used, before))
    parts = sums_by(used.with_columns(key=pl.format("{} {}", "person_id", "project_id")))
    names, funds = parties.names(conn, "project", used["project_id"].unique()), Funds(conn, now)
    facts: dict[int, Any] = {}
    for person_id, ids in used.group_by("person_id").agg(col("project_id").unique().sort()).iter_rows():
        if totals[person_id]["runs"] > 0:
            facts[person_id] = {
                "month": f"{start:%Y-%m}",
                "total": totals[person_id],
                "month_before": earlier.get(person_id),
                "projects": [{"project": names[id_], **parts[f"{person_id} {id_}"]} for id_ in ids],
                "balances": funds.of(person_id, ids),
            }
    return facts


def _month_before(first: date) -> date:
    return (first - timedelta(days=1)).replace(day=1)


def _use(conn: Connection, site: str, start: date, end: date) -> pl.DataFrame:
    d, (first, after) = daily.c, map(clock.day_number, (start, end))
    key = d.person_id, d.project_id, d.unit
    query = select(*key, *(bulk.total(d[name]) for name in TOTALS)).where(d.day >= first, d.day < after)
    theirs = d.person_id.in_(select(people.c.id).where(people.c.site == site))
    return bulk.load(conn, query.where(theirs).group_by(*key)).filter(pl.any_horizontal(col(TOTALS) != 0))
