"""Keep what is needed to reverse a login's handover, and the times at which UIDs were changed on purpose."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

ROW_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    stored = op.get_bind().execute(sa.text("SELECT *, 0 AS import_id FROM uids")).mappings().all()
    op.drop_table("uids")
    uids = op.create_table(
        "uids",
        *_required(sa.Text, "login", "site", "cluster"),
        *_required(sa.BigInteger, "person_id", "uid", "first", "last", "import_id"),
        sa.PrimaryKeyConstraint("login", "site", "cluster", "person_id", "uid", "import_id", name="uids_key"),
        sqlite_with_rowid=False,
    )
    op.bulk_insert(uids, [dict(row) for row in stored])
    op.create_table(
        "handovers",
        sa.Column("id", ROW_ID, nullable=False),
        *_required(sa.Text, "login", "site", "cluster", "taken"),
        *_required(sa.BigInteger, "person_id", "successor_id", "at"),
        sa.PrimaryKeyConstraint("id", name="handovers_key"),
    )
    op.create_table(
        "renumberings",
        sa.Column("id", ROW_ID, nullable=False),
        *_required(sa.Text, "cluster"),
        *_required(sa.BigInteger, "since", "until"),
        sa.Column("person_id", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id", name="renumberings_key"),
    )


def _required(type_: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, type_, nullable=False) for name in names]
