"""Closed months: which entries and definitions each one froze, and the statements that were issued for it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from sqlalchemy import Connection, func, select

from joulebook.books.access.tables import projects
from joulebook.books.ledger.tables import closings, statement_lines, statements
from joulebook.core.accounting.catalog import Catalog
from joulebook.db import bulk
from joulebook.support import clock


@dataclass(frozen=True)
class Closing:
    last_entry: int
    last_definition: int
    closed_at: int | None = None


def closed_months(conn: Connection, site: str) -> dict[str, Closing]:
    rows = conn.execute(select(closings).where(closings.c.site == site).order_by(closings.c.month))
    return {row.month: Closing(row.last_entry, row.last_definition, row.closed_at) for row in rows}


def statement_number(site: str, count: int) -> str:
    return f"{site}-{count:06}"


def issue(
    conn: Connection, site: str, month: str, closing: Closing, lines: pl.DataFrame, drafts: Sequence[Mapping[str, Any]]
) -> None:
    """Close the month, and store its lines and its statements, numbered in the order given."""
    conn.execute(closings.insert().values(site=site, month=month, **vars(replace(closing, closed_at=clock.now()))))
    bulk.insert(conn, statement_lines, lines)
    before = conn.scalar(select(func.count()).where(statements.c.site == site)) or 0
    rows = [
        {**draft, "number": statement_number(site, k), **{name: json.dumps(draft[name]) for name in ("charges", "due")}}
        for k, draft in enumerate(drafts, before + 1)
    ]
    if rows:
        conn.execute(statements.insert(), rows)


def as_closed(conn: Connection, catalog: Catalog, site: str, month: str, project_id: int) -> tuple[Catalog, str]:
    """Return the definitions and the project's name as they were when the month closed, or today's if it is open."""
    last = conn.scalar(select(closings.c.last_definition).filter_by(site=site, month=month))
    name = conn.scalar(select(statements.c.project).filter_by(site=site, month=month, project_id=project_id))
    name = name or conn.execute(select(projects.c.name).filter_by(id=project_id)).scalar_one()
    return catalog.up_to(last) if last else catalog, name
