"""Remember the UIDs that logins come with."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "uids",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("login", "site", "cluster")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("person_id", "uid", "first", "last")),
        sa.PrimaryKeyConstraint("login", "site", "cluster", "person_id", "uid", name="uids_key"),
        sqlite_with_rowid=False,
    )
