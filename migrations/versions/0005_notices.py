"""Messages to users."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    _keyed(
        "recipients",
        ["person_id"],
        sa.Column("person_id", sa.BigInteger(), nullable=False, autoincrement=False),
        *_columns(sa.Text, "muted", "secret"),
        sa.Column("address", sa.Text()),
    )
    op.create_index("recipients_by_secret", "recipients", ["secret"], unique=True)
    _keyed("notice_marks", ["name"], *_columns(sa.Text, "name"), *_columns(sa.BigInteger, "value"))
    _keyed(
        "ended_jobs",
        ["person_id", "cluster", "job"],
        *_columns(sa.Text, "cluster", "job"),
        *_columns(sa.BigInteger, "person_id", "first_end", "last_end", "expires"),
        sa.Column("due", sa.BigInteger()),
    )
    _keyed(
        "watched_funds",
        ["project_id", "unit"],
        *_columns(sa.Text, "unit"),
        *_columns(sa.BigInteger, "project_id", "since", "granted", "charged"),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *_columns(sa.Text, "uid", "kind", "channel", "state"),
        *_columns(sa.BigInteger, "person_id", "created_at", "attempts"),
        sa.Column("due", sa.BigInteger()),
        *(sa.Column(name, sa.Text()) for name in ("facts", "error")),
    )
    for table, *columns in (
        ("ended_jobs", "due"),
        ("ended_jobs", "expires"),
        ("outbox", "due"),
        ("outbox", "created_at"),
        ("outbox", "person_id", "created_at"),
    ):
        op.create_index(f"{table}_by_{columns[0]}", table, columns)


def _columns(type_: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_(), nullable=False) for name in names]


def _keyed(name: str, key: list[str], *columns: sa.Column[Any]) -> None:
    op.create_table(name, *columns, sa.PrimaryKeyConstraint(*key, name=f"{name}_key"), sqlite_with_rowid=False)
