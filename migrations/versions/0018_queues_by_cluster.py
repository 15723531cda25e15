"""Find a cluster's stale runs without reading through another's, and keep subtotals of runs with many entries."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

MEASURES = [
    *("amount", "runs", "core_ms", "gpu_ms", "cpu_uwh", "memory_uwh", "gpu_uwh", "metered_uwh", "reported_uwh"),
    *("operational_ug", "embodied_ug", "idle_uwh", "fallback_uwh", "flat_price_uwh", "tdp_uwh", "peak"),
    *("electricity", "adjusted"),
]


def upgrade() -> None:
    op.add_column("stale_runs", sa.Column("cluster", sa.Text(), nullable=False, server_default=""))
    op.execute("DELETE FROM stale_runs WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = stale_runs.segment)")
    op.execute("UPDATE stale_runs SET cluster = (SELECT cluster FROM runs WHERE runs.id = stale_runs.segment)")
    op.create_index("stale_runs_by_cluster", "stale_runs", ["cluster", "segment"])
    op.create_table(
        "subtotals",
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("run", "entry_id", *MEASURES)),
        sa.PrimaryKeyConstraint("run", "entry_id", name="subtotals_key"),
        sqlite_with_rowid=False,
    )
