"""Closed months and their statements."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

FROZEN = ["closings", "statements", "statement_lines"]
KEEP = (
    "INSERT INTO former_runs (id, cluster, job, label, began) "
    "SELECT OLD.id, OLD.cluster, OLD.job, OLD.label, OLD.began "
    "WHERE EXISTS (SELECT 1 FROM entries WHERE run = OLD.id) ON CONFLICT DO NOTHING"
)


def upgrade() -> None:
    _create_tables()
    op.create_index("entries_by_day", "entries", ["day", "id"])
    keep = "CREATE TRIGGER runs_keep_former AFTER DELETE ON runs FOR EACH ROW WHEN (OLD.final)"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{keep} BEGIN {KEEP}; END")
        refuse = "BEGIN SELECT RAISE(ABORT, 'a closed month never changes'); END"
        for table in FROZEN:
            for action in ("update", "delete"):
                op.execute(f"CREATE TRIGGER {table}_no_{action} BEFORE {action} ON {table} {refuse}")
    else:
        op.execute(
            f"CREATE FUNCTION keep_run() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {KEEP}; RETURN NULL; END $$"
        )
        op.execute(f"{keep} EXECUTE FUNCTION keep_run()")
        for table in FROZEN:
            actions = "UPDATE OR DELETE OR TRUNCATE"
            op.execute(f"CREATE TRIGGER {table}_no_change BEFORE {actions} ON {table} EXECUTE FUNCTION refuse()")


def _create_tables() -> None:
    op.create_table(
        "closings",
        *_texts("site", "month"),
        *_integers("last_entry", "last_definition", "closed_at"),
        sa.PrimaryKeyConstraint("site", "month", name=op.f("closings_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "statements",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        *_texts("number", "site", "month", "charges", "due"),
        sa.Column("project_id", sa.BigInteger()),
        *(sa.Column(name, sa.Text()) for name in ("project", "cost_centre")),
    )
    op.create_index("statements_by_number", "statements", ["number"], unique=True)
    op.create_index("statements_by_month", "statements", ["month", "site"])
    op.create_index("statements_by_project_id", "statements", ["project_id"])
    op.create_table(
        "statement_lines",
        *_texts("site", "month", "used", "machine", "unit", "price", "currency"),
        *_integers("project_id", "amount", "runs", "core_ms", "gpu_ms", "cpu_uwh", "memory_uwh", "gpu_uwh"),
        *_integers("metered_uwh", "reported_uwh", "operational_ug", "embodied_ug", "adjusted"),
        sa.PrimaryKeyConstraint(
            *("site", "month", "project_id", "used", "machine", "unit", "price", "currency"),
            name=op.f("statement_lines_key"),
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "cost_centres",
        sa.Column("project_id", sa.BigInteger(), nullable=False),
        *_texts("name"),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("cost_centres_project_id_fk")),
        sa.PrimaryKeyConstraint("project_id", name=op.f("cost_centres_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "former_runs",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        *_texts("cluster", "job"),
        sa.Column("label", sa.Text()),
        *_integers("began"),
        sa.PrimaryKeyConstraint("id", name=op.f("former_runs_key")),
        sqlite_with_rowid=False,
    )


def _texts(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _integers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger(), nullable=False) for name in names]
