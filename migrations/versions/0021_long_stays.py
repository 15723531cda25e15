"""Index only the long stays by their length."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    longer_than_a_day = sa.text("length > 86400000")
    op.drop_index("stays_by_length", "stays")
    op.create_index(
        "long_stays", "stays", ["length"], sqlite_where=longer_than_a_day, postgresql_where=longer_than_a_day
    )
