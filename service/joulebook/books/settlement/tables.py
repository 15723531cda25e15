"""The tables of admins' decisions on runs, and of what floors are learned from."""

from sqlalchemy import BigInteger, Boolean, Double, Index, LargeBinary, Table, Text

from joulebook.db.columns import keyed, metadata, optional, required, serial

# Admins' decisions on runs. Of a run's waivers, changes and restorations, the last one counts.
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


# What a node-hour says about its machine's floor. `data` is its `Loads`. A row is `fresh` until it has been looked at.
hourly_loads = keyed(
    "hourly_loads",
    ["cluster", "node", "hour", "machine_id", "meter"],
    *required(Text, "cluster", "node", "meter"),
    *required(BigInteger, "hour", "machine_id"),
    *required(Boolean, "light", "fresh"),
    *required(LargeBinary, "data"),
)

# Changes that have been decided, and have yet to reach all their runs or hours: see sweeps.py. `rest` is JSON.
sweeps = Table("sweeps", metadata, serial(), *required(Text, "rest"), *required(BigInteger, "cause_id"))
