"""Keep Slurm's billing with each record, and with each entry what the method `slurm` and a minimum time charged."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    for table in ("runs", "disputes"):
        op.add_column(table, sa.Column("billing", sa.Double()))
    for table in ("run_measures", "subtotals"):
        for name in ("billing_ms", "top_up"):
            op.add_column(table, sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
