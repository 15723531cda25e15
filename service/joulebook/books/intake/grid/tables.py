"""The table of feeds."""

from sqlalchemy import BigInteger, Text

from joulebook.db.columns import keyed, optional, required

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
