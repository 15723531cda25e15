"""Adjustments, transfers, holds and the audit trail; and what quotes need to know of a run."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("entries", sa.Column("adjusted", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("grants", sa.Column("amends", sa.BigInteger()))
    op.add_column("grants", sa.Column("ref", sa.Text()))
    op.add_column("members", sa.Column("set_by", sa.Text()))
    op.execute("UPDATE members SET set_by = 'admin' WHERE role != 'member'")
    op.add_column("runs", sa.Column("name", sa.Text()))
    op.add_column("runs", sa.Column("time_limit_s", sa.Double()))
    for party in ("person_id", "project_id"):
        op.create_index(f"runs_by_{party}", "runs", [party, "end"])
        op.create_index(f"daily_by_{party}", "daily", [party, "day"])
    op.create_table(
        "audit",
        _serial(),
        sa.Column("at", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("by", "action", "what", "reason")),
        sa.Column("site", sa.Text()),
        *(sa.Column(name, sa.BigInteger()) for name in ("project_id", "person_id")),
    )


def _serial() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True)
