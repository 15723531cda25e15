"""The catalog's table."""

from sqlalchemy import BigInteger, Boolean, Table, Text

from joulebook.db.columns import metadata, required, serial

# Versions of sites, machines, each site's tariffs and each machine's fit; `spec` is JSON.
definitions = Table(
    "definitions",
    metadata,
    serial(),
    *required(Text, "kind", "name", "spec", "applied_by"),
    *required(BigInteger, "since", "applied_at"),
    *required(Boolean, "retired"),
)
