"""Mark what is stored as of the first edition of the rules, and add what the second needs."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for table in ("terms", "hours"):
        op.add_column(table, sa.Column("edition", sa.BigInteger(), nullable=False, server_default="1"))
    for table in ("runs", "disputes"):
        op.add_column(table, sa.Column("gpu_types", sa.Text()))
    op.create_table(
        "stays",
        *_required(sa.Text, "cluster", "node"),
        *_required(sa.BigInteger, "end", "segment", "since", "weight", "length"),
        sa.PrimaryKeyConstraint("cluster", "node", "end", "segment", name="stays_key"),
        sqlite_with_rowid=False,
    )
    op.create_index("stays_by_length", "stays", ["length"])
    op.create_table(
        "hourly_loads",
        *_required(sa.Text, "cluster", "node", "meter"),
        *_required(sa.BigInteger, "hour", "machine_id"),
        *_required(sa.Boolean, "light", "fresh"),
        *_required(sa.LargeBinary, "data"),
        sa.PrimaryKeyConstraint("cluster", "node", "hour", "machine_id", "meter", name="hourly_loads_key"),
        sqlite_with_rowid=False,
    )


def _required(type_: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, type_, nullable=False) for name in names]
