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
    op.create_table(
        "departures",
        sa.Column("person_id", sa.BigInteger(), sa.ForeignKey("people.id", name="departures_person_id_fk")),
        sa.Column("how", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("into", sa.BigInteger()),
        sa.PrimaryKeyConstraint("person_id", name="departures_key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "former_aliases",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("kind", "digest", "site")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("until", "party_id")),
        sa.Column("name", sa.Text()),
        sa.PrimaryKeyConstraint("kind", "digest", "site", "until", name="former_aliases_key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "alias_salt",
        sa.Column("salt", sa.Text()),
        sa.PrimaryKeyConstraint("salt", name="alias_salt_key"),
        sqlite_with_rowid=False,
    )
