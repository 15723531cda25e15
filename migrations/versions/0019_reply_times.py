"""Date each stored reply, so that it can expire. Those that are stored already count from now."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("replies", sa.Column("stored_at", sa.BigInteger(), nullable=False, server_default="0"))
    op.execute(f"UPDATE replies SET stored_at = {time.time_ns() // 1_000_000}")
    op.create_index("replies_by_stored_at", "replies", ["stored_at"])
