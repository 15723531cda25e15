"""Keep the site file's Prometheus servers, and the batches that each import of readings gave."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.create_table(
        "prometheus_feeds",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("cluster", "url", "spec")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("read_until", "due", "failures")),
        sa.PrimaryKeyConstraint("cluster", "url", name="prometheus_feeds_key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "imported_batches",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("cluster", "node")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("end", "import_id")),
        sa.Column("digests", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "node", "end", "import_id", name="imported_batches_key"),
        sqlite_with_rowid=False,
    )
    op.create_index("imported_batches_by_import_id", "imported_batches", ["import_id", "end"])
