"""Who is signed in."""

from sqlalchemy import BigInteger, Index, Table, Text

from joulebook.db.columns import metadata, optional, refers, required, serial

# A one-time link is a session that has not been `seen`. `token_id` is the token that made the link.
sessions = Table(
    "sessions",
    metadata,
    serial(),
    *required(Text, "digest", "name", "role"),
    *optional(Text, "site"),
    refers("person_id", "people.id", nullable=True),
    refers("token_id", "tokens.id", nullable=True),
    *required(BigInteger, "created_at", "expires_at"),
    *optional(BigInteger, "seen_at"),
    Index(None, "digest", unique=True),
)
