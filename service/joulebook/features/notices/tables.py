"""Who wants which messages, what they have been told, and what waits to be sent."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from joulebook.db.columns import keyed, metadata, optional, required, serial

# `muted` is kinds of message, between spaces. `secret` is in each mail's link, and can only mute.
recipients = keyed(
    "recipients",
    ["person_id"],
    Column("person_id", BigInteger, nullable=False, autoincrement=False),
    *required(Text, "muted", "secret"),
    *optional(Text, "address"),
    Index(None, "secret", unique=True),
)
# How far the books have been read.
marks = keyed("notice_marks", ["name"], *required(Text, "name"), *required(BigInteger, "value"))
# A job, or a whole array, whose summary is `due`; or which has had one, and gets no other until the row `expires`.
ended_jobs = keyed(
    "ended_jobs",
    ["person_id", "cluster", "job"],
    *required(Text, "cluster", "job"),
    *required(BigInteger, "person_id", "first_end", "last_end", "expires"),
    *optional(BigInteger, "due"),
    Index(None, "due"),
    Index(None, "expires"),
)
# The most that an allocation has been seen `charged`. `since` is the start of its oldest grant.
watched_funds = keyed(
    "watched_funds",
    ["project_id", "unit"],
    *required(Text, "unit"),
    *required(BigInteger, "project_id", "since", "granted", "charged"),
)
# A row that is no longer "waiting" has no `due` and no `facts`, so it names nobody and nothing.
outbox = Table(
    "outbox",
    metadata,
    serial(),
    *required(Text, "uid", "kind", "channel", "state"),
    *required(BigInteger, "person_id", "created_at", "attempts"),
    *optional(BigInteger, "due"),
    *optional(Text, "facts", "error"),
    Index(None, "due"),
    Index(None, "created_at"),
    Index(None, "person_id", "created_at"),
)
