"""Keep the cause and the author of each correction."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "causes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("what", "by")),
        sa.PrimaryKeyConstraint("id", name="causes_key"),
    )
    op.create_index("causes_by_what", "causes", ["what"])
    for table in ("entries", "stale_runs", "stale_hours"):
        op.add_column(table, sa.Column("cause_id", sa.BigInteger()))
