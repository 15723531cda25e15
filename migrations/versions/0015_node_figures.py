"""Keep with each stay what its node drew meanwhile, and how many nodes its run had."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("stays", sa.Column("node_j", sa.Double()))
    op.add_column("stays", sa.Column("node_count", sa.BigInteger()))
