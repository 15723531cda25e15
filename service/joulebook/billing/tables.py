"""Billing's tables. Months are `YYYY-MM`. Triggers refuse to change or delete a closing, a statement or a line."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from joulebook.core.ledger import TOTALS
from joulebook.db.columns import keyed, metadata, optional, refers, required, serial
from joulebook.db.schema import entries

SUMS = [*TOTALS, "adjusted"]
# `month` is the one billed, and `used` the one in which the runs ended. With no price, it and its currency are empty.
LINE = ["site", "month", "project_id", "used", "machine", "unit", "price", "currency"]

Index("entries_by_day", entries.c.day, entries.c.id)

# Entries and definitions are only ever added, so the last id of each is all that a closing needs to freeze them.
closings = keyed(
    "closings",
    ["site", "month"],
    *required(Text, "site", "month"),
    *required(BigInteger, "last_entry", "last_definition", "closed_at"),
)
# One with no project is a cost centre's. `charges` and `due` are JSON, by unit and by currency.
statements = Table(
    "statements",
    metadata,
    serial(),
    *required(Text, "number", "site", "month", "charges", "due"),
    *optional(BigInteger, "project_id"),
    *optional(Text, "project", "cost_centre"),
    Index(None, "number", unique=True),
    Index(None, "month", "site"),
    Index(None, "project_id"),
)
statement_lines = keyed(
    "statement_lines",
    LINE,
    *required(Text, "site", "month", "used", "machine", "unit", "price", "currency"),
    *required(BigInteger, "project_id", *SUMS),
)
cost_centres = keyed("cost_centres", ["project_id"], refers("project_id", "projects.id"), *required(Text, "name"))
# What a run was called when it was first charged. A trigger keeps it when a later record replaces its row.
former_runs = keyed(
    "former_runs",
    ["id"],
    Column("id", BigInteger, autoincrement=False),
    *required(Text, "cluster", "job"),
    *optional(Text, "label"),
    *required(BigInteger, "began"),
)
