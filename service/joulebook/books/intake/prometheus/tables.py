"""The Prometheus servers of the site file, and the batches that each import gave."""

from sqlalchemy import BigInteger, Index, LargeBinary, Text

from joulebook.db.columns import keyed, required

# `spec` is JSON. A server that is polled has been read up to `read_until`, and is `due` to be asked again.
prometheus_feeds = keyed(
    "prometheus_feeds",
    ["cluster", "url"],
    *required(Text, "cluster", "url", "spec"),
    *required(BigInteger, "read_until", "due", "failures"),
)

# The `digests` of an import's batches, for each node and the period that `end`s then. Imports may share a batch.
imported_batches = keyed(
    "imported_batches",
    ["cluster", "node", "end", "import_id"],
    *required(Text, "cluster", "node"),
    *required(BigInteger, "end", "import_id"),
    *required(LargeBinary, "digests"),
    Index(None, "import_id", "end"),
)
