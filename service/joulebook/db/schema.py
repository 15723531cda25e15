"""The tables. Times are Unix milliseconds; `day` counts days since 1970 on the site's calendar.

The large tables have no foreign keys, which would double the cost of a bulk load; `verify` checks them.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    column,
    text,
)
from sqlalchemy.types import TypeEngine

from joulebook.core.ledger import MEASURES, TOTALS

REVISION = "0001"

# SQLite uses a partial index only for a query that spells its condition alike.
FRESH = text("fresh")

metadata = MetaData(
    naming_convention={
        "ix": "%(table_name)s_by_%(column_0_name)s",
        "pk": "%(table_name)s_key",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
    }
)


def _id() -> Column[int]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _required(type_: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, type_, nullable=False) for name in names]


def _optional(type_: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, type_) for name in names]


def _refers(name: str, target: str, nullable: bool = False) -> Column[int]:
    return Column(name, BigInteger, ForeignKey(target), nullable=nullable)


def _keyed(name: str, key: list[str], *items: Any) -> Table:
    """A table that is stored in the order of its key."""
    return Table(name, metadata, *items, PrimaryKeyConstraint(*key), sqlite_with_rowid=False)


def _partial(name: str, on: list[str], where: Any) -> Index:
    return Index(name, *on, sqlite_where=where, postgresql_where=where)


# Versions of sites, machines, each site's tariffs and each machine's fit; `spec` is JSON.
definitions = Table(
    "definitions",
    metadata,
    _id(),
    *_required(Text, "kind", "name", "spec", "applied_by"),
    *_required(BigInteger, "since", "applied_at"),
    *_required(Boolean, "retired"),
)

people = Table("people", metadata, _id(), *_required(Text, "site", "name"))
projects = Table(
    "projects",
    metadata,
    _id(),
    *_required(Text, "site", "name"),
    Column("enforced", Boolean, nullable=False, default=False),
)
# A login (kind "user") or an account name (kind "project") at a site.
aliases = _keyed(
    "aliases",
    ["kind", "name", "site"],
    *_required(Text, "kind", "name", "site"),
    *_required(BigInteger, "party_id"),
)
members = _keyed(
    "members",
    ["person_id", "project_id"],
    _refers("person_id", "people.id"),
    _refers("project_id", "projects.id"),
    *_required(Text, "role"),
)

tokens = Table(
    "tokens",
    metadata,
    _id(),
    *_required(Text, "name", "role", "digest", "created_by"),
    *_optional(Text, "cluster", "site"),
    _refers("person_id", "people.id", nullable=True),
    *_required(BigInteger, "created_at"),
    *_optional(BigInteger, "revoked_at"),
    Index(None, "digest", unique=True),
)
# What was answered to each write that carried an Idempotency-Key.
replies = _keyed(
    "replies",
    ["token_id", "key"],
    _refers("token_id", "tokens.id"),
    *_required(Text, "key", "request", "reply"),
)

# One row for each batch of readings. It is `fresh` until its hours have been queued.
batches = Table(
    "batches",
    metadata,
    _id(),
    *_required(Text, "cluster", "node"),
    *_required(BigInteger, "start", "end", "digest"),
    *_required(Boolean, "fresh"),
    *_required(LargeBinary, "data"),
    Index("batches_by_node", "cluster", "node", "end", "start", "digest", unique=True),
    _partial("batches_fresh", ["id"], FRESH),
)
# The books of each node and hour that has readings.
hours = _keyed(
    "hours",
    ["cluster", "node", "hour"],
    *_required(Text, "cluster", "node"),
    *_required(BigInteger, "hour", "meter_mj", "runs_mj", "unmatched_mj", "site_mj"),
    *_optional(Text, "set_aside", "problem"),
)
stale_hours = _keyed(
    "stale_hours",
    ["cluster", "node", "hour"],
    *_required(Text, "cluster", "node"),
    *_required(BigInteger, "hour"),
)
# Each run's part of such an hour, slot by slot.
profiles = Table(
    "profiles",
    metadata,
    *_required(Text, "cluster", "node"),
    *_required(BigInteger, "hour", "segment"),
    *_required(LargeBinary, "data"),
    PrimaryKeyConstraint("cluster", "node", "hour", "segment"),
    Index(None, "segment"),
)
# The hours in which a collector saw a job that has no record.
awaited = _keyed(
    "awaited",
    ["cluster", "node", "hour", "job"],
    *_required(Text, "cluster", "node", "job"),
    *_required(BigInteger, "hour"),
    Index(None, "job"),
)

# One row for each run; a resized run has one for each segment, and `run` is the id of the last.
runs = Table(
    "runs",
    metadata,
    _id(),
    *_required(Text, "cluster", "job", "site", "home", "state", "partition", "qos", "nodes"),
    *_optional(Text, "label"),
    *_required(BigInteger, "run", "person_id", "project_id", "start", "end", "elapsed", "began", "since"),
    *_required(BigInteger, "revised_at", "fit_id"),
    *_optional(BigInteger, "submit", "node_count"),
    *_required(Double, "cores"),
    *_optional(Double, "gpus", "cards", "memory_gb", "cpu_s", "energy_j"),
    *_required(Boolean, "node_wide", "from_steps", "final"),
    *_optional(Boolean, "exclusive"),
    Index(None, "job"),
    Index(None, "end"),
    _partial("runs_by_label", ["label"], column("label").is_not(None)),
)
# All the records of a job, as JSON, if some were overruled or changed. Any other job's rows are its records.
disputes = Table(
    "disputes", metadata, *_required(Text, "cluster", "job", "records"), PrimaryKeyConstraint("cluster", "job")
)
stale_runs = _keyed("stale_runs", ["segment"], Column("segment", BigInteger, autoincrement=False))
# Which runs were on a node. Kept only from a cluster's first reading on, so old logs load fast.
placements = _keyed(
    "placements",
    ["cluster", "node", "end", "segment"],
    *_required(Text, "cluster", "node"),
    *_required(BigInteger, "end", "segment", "since"),
)
metered_clusters = _keyed("metered_clusters", ["cluster"], *_required(Text, "cluster"), *_required(BigInteger, "since"))

# Intensities and their forecasts, in g/kWh; and day-ahead prices of a kWh, whose `basis` is their currency.
grid_values = _keyed(
    "grid_values",
    ["zone", "signal", "end", "start", "basis", "source"],
    *_required(Text, "zone", "signal", "basis", "source"),
    *_required(BigInteger, "end", "start", "revised_at"),
    *_required(Double, "value"),
    *_required(Boolean, "estimated"),
)
# Where a zone's values are fetched, and how that has gone. `spec` is JSON, as are the lists of
# periods that have been `asked` for and that an admin wants fetched again (`redo`).
feeds = _keyed(
    "feeds",
    ["zone", "signal"],
    *_required(Text, "zone", "signal", "spec", "asked", "redo"),
    *_required(BigInteger, "due", "not_before", "failures", "asked_since"),
    *_optional(BigInteger, "fetched_at", "error_at"),
    *_optional(Text, "error"),
)

# The ledger. Triggers refuse to change or delete a row.
entries = Table(
    "entries",
    metadata,
    _id(),
    *_required(Text, "kind", "site", "machine", "unit", "sources", "price_sources"),
    *_required(BigInteger, "posted_at", "run", "project_id", "person_id", "ended", "day", *MEASURES),
    *_required(BigInteger, "site_id", "machine_id", "fit_id", "tariffs_id", "tariff"),
    *_required(Double, "factor", "cpu_share", "memory_share", "gpu_share", "intensity", "price"),
    Index(None, "run"),
)
# Sums of the ledger, for reports.
daily = _keyed(
    "daily",
    ["day", "site", "machine", "project_id", "person_id", "unit"],
    *_required(Text, "site", "machine", "unit"),
    *_required(BigInteger, "day", "project_id", "person_id", *TOTALS),
)
grants = Table(
    "grants",
    metadata,
    _id(),
    _refers("project_id", "projects.id"),
    *_required(Text, "unit", "granted_by", "note"),
    *_required(BigInteger, "amount", "since", "until", "granted_at"),
    Index(None, "project_id"),
)
# Sums of the ledger between the starts and ends of a project's grants, for balances.
spending = _keyed(
    "spending",
    ["project_id", "unit", "since"],
    _refers("project_id", "projects.id"),
    *_required(Text, "unit"),
    *_required(BigInteger, "since", "amount"),
)
