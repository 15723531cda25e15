"""The tables. Times are Unix milliseconds; `day` counts days since 1970 on the site's calendar.

The large tables have no foreign keys, which would double the cost of a bulk load; `verify` checks them.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    LargeBinary,
    PrimaryKeyConstraint,
    Table,
    Text,
    column,
    text,
)

from joulebook.core.ledger import MEASURES, TOTALS
from joulebook.db.columns import keyed, metadata, optional, partial, refers, required, serial

REVISION = "0007"

# SQLite uses a partial index only for a query that spells its condition alike.
FRESH = text("fresh")
SET_ASIDE = column("set_aside").is_not(None) | column("problem").is_not(None)

# Versions of sites, machines, each site's tariffs and each machine's fit; `spec` is JSON.
definitions = Table(
    "definitions",
    metadata,
    serial(),
    *required(Text, "kind", "name", "spec", "applied_by"),
    *required(BigInteger, "since", "applied_at"),
    *required(Boolean, "retired"),
)

people = Table("people", metadata, serial(), *required(Text, "site", "name"))
projects = Table(
    "projects",
    metadata,
    serial(),
    *required(Text, "site", "name"),
    Column("enforced", Boolean, nullable=False, default=False),
)
# A login (kind "user") or an account name (kind "project") at a site.
aliases = keyed(
    "aliases",
    ["kind", "name", "site"],
    *required(Text, "kind", "name", "site"),
    *required(BigInteger, "party_id"),
)
members = keyed(
    "members",
    ["person_id", "project_id"],
    refers("person_id", "people.id"),
    refers("project_id", "projects.id"),
    *required(Text, "role"),
    *optional(Text, "set_by"),  # "admin" if the scheduler may not overrule it
)

tokens = Table(
    "tokens",
    metadata,
    serial(),
    *required(Text, "name", "role", "digest", "created_by"),
    *optional(Text, "cluster", "site"),
    refers("person_id", "people.id", nullable=True),
    *required(BigInteger, "created_at"),
    *optional(BigInteger, "revoked_at"),
    Index(None, "digest", unique=True),
)
# Who changed what, and why. `what` names no person, so that one can be forgotten.
audit = Table(
    "audit",
    metadata,
    serial(),
    *required(BigInteger, "at"),
    *required(Text, "by", "action", "what", "reason"),
    *optional(Text, "site"),
    *optional(BigInteger, "project_id", "person_id"),
)
# What was answered to each write that carried an Idempotency-Key.
replies = keyed(
    "replies",
    ["token_id", "key"],
    refers("token_id", "tokens.id"),
    *required(Text, "key", "request", "reply"),
)

# One row, which counts the changes to the books. Work done on a snapshot is good while it stands still.
generation = keyed("generation", ["id"], Column("id", BigInteger, autoincrement=False), *required(BigInteger, "number"))

# One row for each batch of readings, and later for each block of them. A batch is `fresh` until its hours are queued.
batches = Table(
    "batches",
    metadata,
    serial(),
    *required(Text, "cluster", "node"),
    *required(BigInteger, "start", "end", "digest"),
    *required(Boolean, "fresh"),
    *required(LargeBinary, "data"),
    Index("batches_by_node", "cluster", "node", "end", "start", "digest", unique=True),
    partial("batches_fresh", ["id"], FRESH),
)
# A node's periods of six hours whose readings have not been thinned. A `loose` one has batches outside its block.
periods = keyed(
    "periods",
    ["cluster", "node", "end"],
    *required(Text, "cluster", "node"),
    *required(BigInteger, "end"),
    *required(Boolean, "loose"),
    Index(None, "loose", "cluster", "end"),
)
# The books of each node and hour that has readings.
hours = keyed(
    "hours",
    ["cluster", "node", "hour"],
    *required(Text, "cluster", "node"),
    *required(BigInteger, "hour", "meter_mj", "runs_mj", "unmatched_mj", "site_mj"),
    *optional(Text, "set_aside", "problem"),
    partial("hours_set_aside", ["cluster", "hour"], SET_ASIDE),
)
# Their sums over a cluster's nodes.
cluster_hours = keyed(
    "cluster_hours",
    ["cluster", "hour"],
    *required(Text, "cluster"),
    *required(BigInteger, "hour", "meter_mj", "runs_mj", "unmatched_mj", "site_mj"),
)
stale_hours = keyed(
    "stale_hours",
    ["cluster", "node", "hour"],
    *required(Text, "cluster", "node"),
    *required(BigInteger, "hour"),
    Column("due", BigInteger, nullable=False, server_default="0"),
    Index(None, "due", "cluster", "node", "hour"),
)
# Each run's part of such an hour, slot by slot.
profiles = Table(
    "profiles",
    metadata,
    *required(Text, "cluster", "node"),
    *required(BigInteger, "hour", "segment"),
    *required(LargeBinary, "data"),
    PrimaryKeyConstraint("cluster", "node", "hour", "segment"),
    Index(None, "segment"),
)
# The hours in which a collector saw a job that has no record.
awaited = keyed(
    "awaited",
    ["cluster", "node", "hour", "job"],
    *required(Text, "cluster", "node", "job"),
    *required(BigInteger, "hour"),
    Index(None, "job"),
)

# One row for each run; a resized run has one for each segment, and `run` is the id of the last.
# Where an admin has moved a run to another project, `moved_from` is the one that the scheduler logged.
runs = Table(
    "runs",
    metadata,
    serial(),
    *required(Text, "cluster", "job", "site", "home", "state", "partition", "qos", "nodes"),
    *optional(Text, "label", "name"),
    *required(BigInteger, "run", "person_id", "project_id", "start", "end", "elapsed", "began", "since"),
    *required(BigInteger, "revised_at", "fit_id"),
    *optional(BigInteger, "submit", "node_count", "moved_from"),
    *optional(Double, "time_limit_s"),
    *required(Double, "cores"),
    *optional(Double, "gpus", "cards", "memory_gb", "cpu_s", "energy_j"),
    *required(Boolean, "node_wide", "from_steps", "final"),
    *optional(Boolean, "exclusive"),
    Index(None, "job"),
    Index(None, "end"),
    Index(None, "person_id", "end"),
    Index(None, "project_id", "end"),
    partial("runs_by_label", ["label"], column("label").is_not(None)),
)
# All the records of a job, as JSON, if some were overruled or changed. Any other job's rows are its records.
disputes = Table(
    "disputes", metadata, *required(Text, "cluster", "job", "records"), PrimaryKeyConstraint("cluster", "job")
)
stale_runs = keyed("stale_runs", ["segment"], Column("segment", BigInteger, autoincrement=False))
# Those of them that could not be priced, and are passed over until `retry_at`.
stuck_runs = keyed(
    "stuck_runs",
    ["segment"],
    Column("segment", BigInteger, autoincrement=False),
    *required(BigInteger, "retry_at"),
    *required(Text, "problem"),
)
# Which runs were on a node. Kept only from a cluster's first reading on, so old logs load fast.
placements = keyed(
    "placements",
    ["cluster", "node", "end", "segment"],
    *required(Text, "cluster", "node"),
    *required(BigInteger, "end", "segment", "since"),
)
metered_clusters = keyed("metered_clusters", ["cluster"], *required(Text, "cluster"), *required(BigInteger, "since"))

# Intensities and their forecasts, in g/kWh; and day-ahead prices of a kWh, whose `basis` is their currency.
grid_values = keyed(
    "grid_values",
    ["zone", "signal", "end", "start", "basis", "source"],
    *required(Text, "zone", "signal", "basis", "source"),
    *required(BigInteger, "end", "start", "revised_at"),
    *required(Double, "value"),
    *required(Boolean, "estimated"),
)
# Where a zone's values are fetched, and how that has gone. `spec` is JSON, as are the lists of
# periods that have been `asked` for and that an admin wants fetched again (`redo`).
feeds = keyed(
    "feeds",
    ["zone", "signal"],
    *required(Text, "zone", "signal", "spec", "asked", "redo"),
    *required(BigInteger, "due", "not_before", "failures", "asked_since"),
    *optional(BigInteger, "fetched_at", "error_at"),
    *optional(Text, "error"),
)

# The ledger. Triggers refuse to change or delete a row.
entries = Table(
    "entries",
    metadata,
    serial(),
    *required(Text, "kind", "site", "machine", "unit", "sources", "price_sources"),
    *required(BigInteger, "posted_at", "run", "project_id", "person_id", "ended", "day"),
    *(
        Column(name, BigInteger, nullable=False, server_default="0" if name == "adjusted" else None)
        for name in MEASURES
    ),
    *required(BigInteger, "site_id", "machine_id", "fit_id", "tariffs_id", "tariff"),
    *required(Double, "factor", "cpu_share", "memory_share", "gpu_share", "intensity", "price"),
    Index(None, "run"),
)
# Sums of the ledger, for reports.
daily = keyed(
    "daily",
    ["day", "site", "machine", "project_id", "person_id", "unit"],
    *required(Text, "site", "machine", "unit"),
    *required(BigInteger, "day", "project_id", "person_id", *TOTALS),
    Index(None, "project_id", "day"),
    Index(None, "person_id", "day"),
)
# Coarser sums of those: see ledger/rollups.py. `day` is the first of its span.
rollups = keyed(
    "rollups",
    ["level", "day", "site", "machine", "project_id", "person_id", "unit"],
    *required(Text, "level", "site", "machine", "unit"),
    *required(BigInteger, "day", "project_id", "person_id", *TOTALS),
)
# A row that `amends` a grant is a transfer out of it, at `since`. `ref` is what a file of grants knows one by.
grants = Table(
    "grants",
    metadata,
    serial(),
    refers("project_id", "projects.id"),
    *required(Text, "unit", "granted_by", "note"),
    *required(BigInteger, "amount", "since", "until", "granted_at"),
    *optional(BigInteger, "amends"),
    *optional(Text, "ref"),
    Index(None, "project_id"),
)
# Sums of the ledger between the starts and ends of a project's grants, for balances.
spending = keyed(
    "spending",
    ["project_id", "unit", "since"],
    refers("project_id", "projects.id"),
    *required(Text, "unit"),
    *required(BigInteger, "since", "amount"),
)
# Admins' decisions on runs. Of a run's waivers, changes and restorations, the last stands.
adjustments = Table(
    "adjustments",
    metadata,
    serial(),
    *required(BigInteger, "run", "at"),
    *required(Text, "action", "by", "reason"),
    *optional(BigInteger, "amount", "project_id"),
    *optional(Text, "unit"),
    *optional(Double, "share"),
    Index(None, "run"),
)
# What admissions and queued jobs set aside. One with no `job` expires; `shape` is a digest of what the job asks for.
holds = Table(
    "holds",
    metadata,
    Column("id", Text, primary_key=True),
    *required(Text, "cluster", "unit", "shape"),
    *optional(Text, "job"),
    *required(BigInteger, "project_id", "per_task", "tasks", "placed_at", "expires"),
    *optional(BigInteger, "person_id"),
    Index(None, "project_id", "unit", "expires", "person_id", "per_task", "tasks"),
    Index(None, "cluster", "job"),
    Index(None, "expires"),
)
# The most that a member may spend of a project's grants.
caps = keyed(
    "caps",
    ["project_id", "person_id", "unit"],
    *required(BigInteger, "project_id", "person_id", "amount"),
    *required(Text, "unit"),
)
