"""Who is signed in, and who has left."""

from sqlalchemy import BigInteger, Index, Table, Text

from joulebook.db.columns import keyed, metadata, optional, refers, required, serial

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
# A person who was "retired", "forgotten", or "joined" `into` another. Their row stays, as the ledger refers to it.
departures = keyed(
    "departures",
    ["person_id"],
    refers("person_id", "people.id"),
    *required(Text, "how"),
    *required(BigInteger, "at"),
    *optional(BigInteger, "into"),
)
# Whose an alias was `until` it was given up. It is found by its digest, since a forgotten person's has no `name`.
former_aliases = keyed(
    "former_aliases",
    ["kind", "digest", "site", "until"],
    *required(Text, "kind", "digest", "site"),
    *required(BigInteger, "until", "party_id"),
    *optional(Text, "name"),
)
# One random value, so that those digests match no other database's.
alias_salt = keyed("alias_salt", ["salt"], *required(Text, "salt"))
