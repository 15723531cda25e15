"""Compacted readings, and settlement outside the lock. Stored batches stay as they are until they are compacted."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

PERIOD = 6 * 3_600_000


def upgrade() -> None:
    op.create_table(
        "generation",
        sa.Column("id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.add_column("stale_hours", sa.Column("due", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_index("stale_hours_by_due", "stale_hours", ["due", "cluster", "node", "hour"])
    op.create_table(
        "stuck_runs",
        sa.Column("segment", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("retry_at", sa.BigInteger(), nullable=False),
        sa.Column("problem", sa.Text(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "periods",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("cluster", "node")),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("loose", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "node", "end"),
        sqlite_with_rowid=False,
    )
    op.create_index("periods_by_loose", "periods", ["loose", "cluster", "end"])
    op.execute(
        f'INSERT INTO periods SELECT DISTINCT cluster, node, ("end" + {PERIOD - 1}) / {PERIOD} * {PERIOD}, TRUE '
        "FROM batches"
    )
