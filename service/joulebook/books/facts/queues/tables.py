"""The work that waits for settlement, and the index of runs by node that finds it."""

from sqlalchemy import BigInteger, Column, Index, Text

from joulebook.db.columns import keyed, optional, required

# The `cause_id` is that of the latest change to queue the hour or the run. An hour has none if that was new readings.
stale_hours = keyed(
    "stale_hours",
    ["cluster", "node", "hour"],
    *required(Text, "cluster", "node"),
    *required(BigInteger, "hour"),
    Column("due", BigInteger, nullable=False, server_default="0"),
    *optional(BigInteger, "cause_id"),
    Index(None, "due", "cluster", "node", "hour"),
)

stale_runs = keyed(
    "stale_runs",
    ["segment"],
    Column("segment", BigInteger, autoincrement=False),
    *optional(BigInteger, "cause_id"),
    Column("cluster", Text, nullable=False, server_default=""),
    Index(None, "cluster", "segment"),
)

# The stale runs that could not be priced. They are passed over until `retry_at`.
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
