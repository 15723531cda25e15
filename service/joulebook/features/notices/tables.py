"""Who wants which messages, what they have been told, and what waits to be sent."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from joulebook.db.columns import keyed, metadata, optional, required, serial

# `muted` lists kinds of message, separated by spaces. `secret` is in each mail's link, and allows only opting out.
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
# Jobs and arrays that have ended. `due` is when the summary should go. After that it is null, and the row prevents a
# second summary until it `expires`.
ended_jobs = keyed(
    "ended_jobs",
    ["person_id", "cluster", "job"],
    *required(Text, "cluster", "job"),
    *required(BigInteger, "person_id", "first_end", "last_end", "expires"),
    *optional(BigInteger, "due"),
    Index(None, "due"),
    Index(None, "expires"),
)
# The most that each allocation has had `charged`, so that no warning is repeated. `since` is its oldest grant's start.
watched_funds = keyed(
    "watched_funds",
    ["project_id", "unit"],
    *required(Text, "unit"),
    *required(BigInteger, "project_id", "since", "granted", "charged"),
)
# Once a message stops "waiting", `due` and `facts` are cleared, so the row keeps no job's or project's name.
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
