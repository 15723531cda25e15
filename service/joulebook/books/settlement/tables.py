"""The table of admins' decisions on runs."""

from sqlalchemy import BigInteger, Double, Index, Table, Text

from joulebook.db.columns import metadata, optional, required, serial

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
