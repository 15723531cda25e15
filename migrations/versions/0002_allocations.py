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
    op.add_column("runs", sa.Column("moved_from", sa.BigInteger()))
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
    _create_adjustments()
    _create_holds()


def _create_adjustments() -> None:
    op.create_table(
        "adjustments",
        _serial(),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("run", "at")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("action", "by", "reason")),
        *(sa.Column(name, sa.BigInteger()) for name in ("amount", "project_id")),
        sa.Column("unit", sa.Text()),
        sa.Column("share", sa.Double()),
    )
    op.create_index("adjustments_by_run", "adjustments", ["run"])
    # A new release reprices nothing.
    op.execute(
        """INSERT INTO adjustments (run, at, action, "by", reason)
        SELECT run, MIN(posted_at), 'restore', 'Joulebook', 'it was charged before node failures were refunded'
        FROM entries WHERE run IN (SELECT id FROM runs WHERE state IN ('NODE_FAIL', 'BOOT_FAIL')) GROUP BY run"""
    )


def _create_holds() -> None:
    integers = ("project_id", "per_task", "tasks", "placed_at", "expires")
    op.create_table(
        "holds",
        sa.Column("id", sa.Text(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("cluster", "unit", "shape")),
        sa.Column("job", sa.Text()),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in integers),
        sa.Column("person_id", sa.BigInteger()),
    )
    op.create_index("holds_by_project_id", "holds", ["project_id", "unit", "expires", "person_id", "per_task", "tasks"])
    op.create_index("holds_by_cluster", "holds", ["cluster", "job"])
    op.create_index("holds_by_expires", "holds", ["expires"])
    op.create_table(
        "caps",
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("project_id", "person_id", "amount")),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("project_id", "person_id", "unit"),
        sqlite_with_rowid=False,
    )


def _serial() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True)
