"""Keep the changes and undos that are under way, and find a project's grants by their dates."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    _create_table("sweeps", rest=sa.Text(), cause_id=sa.BigInteger())
    _create_table("undos", request=sa.Text(), by=sa.Text(), alive_at=sa.BigInteger())
    op.drop_index("grants_by_project_id", "grants")
    op.create_index("grants_by_start", "grants", ["project_id", "unit", "since"])
    op.create_index("grants_by_end", "grants", ["project_id", "unit", "until"])
    op.create_index("grants_by_ref", "grants", ["project_id", "ref"])
    op.create_index("grant_versions_by_grant_id", "grant_versions", ["grant_id"])


def _create_table(name: str, **columns: sa.Text | sa.BigInteger) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        *(sa.Column(column, type_, nullable=False) for column, type_ in columns.items()),
        sa.PrimaryKeyConstraint("id", name=f"{name}_key"),
    )
