"""Let a close be withdrawn, so that a month may be closed more than once."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

NEW_KEYS = {
    "closings": ["site", "month", "attempt"],
    "statement_lines": ["site", "month", "attempt", "project_id", "used", "machine", "unit", "price", "currency"],
}


def upgrade() -> None:
    for table in ("closings", "statements", "statement_lines"):
        op.add_column(table, sa.Column("attempt", sa.BigInteger(), nullable=False, server_default="1"))
    sqlite = op.get_bind().dialect.name == "sqlite"
    for table, key in NEW_KEYS.items():
        with op.batch_alter_table(table, table_kwargs={"sqlite_with_rowid": False}) as change:
            change.drop_constraint(f"{table}_key", type_="primary")
            change.create_primary_key(f"{table}_key", key)
    op.create_table(
        "withdrawals",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("site", "month")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("attempt", "audit_id")),
        sa.PrimaryKeyConstraint("site", "month", "attempt", name="withdrawals_key"),
        sqlite_with_rowid=False,
    )
    if sqlite:
        refuse = "BEGIN SELECT RAISE(ABORT, 'a closed month never changes'); END"
        for table in (*NEW_KEYS, "withdrawals"):  # SQLite copied a table to change its key, and dropped the triggers
            for action in ("update", "delete"):
                op.execute(f"CREATE TRIGGER {table}_no_{action} BEFORE {action} ON {table} {refuse}")
    else:
        actions = "UPDATE OR DELETE OR TRUNCATE"
        op.execute(f"CREATE TRIGGER withdrawals_no_change BEFORE {actions} ON withdrawals EXECUTE FUNCTION refuse()")
