"""Record imports, and keep what undoing one needs."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

ROW_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    for table in ("runs", "disputes"):
        op.add_column(table, sa.Column("imports", sa.Text()))
        op.add_column(table, sa.Column("unrecorded_at", sa.BigInteger()))
    op.add_column("disputes", sa.Column("lacks_raw_id", sa.Boolean()))
    op.create_table(
        "imports",
        sa.Column("id", ROW_ID, nullable=False),
        *_required(sa.Text, "kind", "by", "file", "target"),
        *_required(sa.BigInteger, "at", "stored", "replaced", "unchanged", "refused"),
        *_required(sa.Boolean, "finished"),
        sa.Column("site", sa.Text()),
        sa.Column("undone_at", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id", name="imports_key"),
    )
    op.create_table(
        "grid_versions",
        *_required(sa.Text, "zone", "signal", "basis", "source"),
        *_required(sa.BigInteger, "end", "start", "import_id", "revised_at"),
        *_required(sa.Double, "value"),
        *_required(sa.Boolean, "estimated"),
        sa.PrimaryKeyConstraint(
            "zone", "signal", "end", "start", "basis", "source", "import_id", name="grid_versions_key"
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "grant_versions",
        sa.Column("id", ROW_ID, nullable=False),
        *_required(sa.BigInteger, "grant_id", "project_id", "amount", "since", "until"),
        sa.Column("import_id", sa.BigInteger()),
        *_required(sa.Boolean, "enforces", "began_enforcing"),
        sa.PrimaryKeyConstraint("id", name="grant_versions_key"),
    )
    op.create_index("grant_versions_by_project_id", "grant_versions", ["project_id"])


def _required(type_: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, type_, nullable=False) for name in names]
