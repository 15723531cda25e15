"""Sign-in, and what is known of people."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("digest", "name", "role")),
        sa.Column("site", sa.Text()),
        sa.Column("person_id", sa.BigInteger(), sa.ForeignKey("people.id", name="sessions_person_id_fk")),
        sa.Column("token_id", sa.BigInteger(), sa.ForeignKey("tokens.id", name="sessions_token_id_fk")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("created_at", "expires_at")),
        sa.Column("seen_at", sa.BigInteger()),
    )
    op.create_index("sessions_by_digest", "sessions", ["digest"], unique=True)
