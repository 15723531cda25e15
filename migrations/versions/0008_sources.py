"""An entry gets a source and a period of use. Its terms, and a run's measures, move to tables of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
VERSIONS = ["site_id", "machine_id", "fit_id", "tariffs_id", "tariff"]
TERMS = [*VERSIONS, "factor", "sources", "price_sources"]
MEASURES = [
    *("runs", "core_ms", "gpu_ms", "cpu_uwh", "memory_uwh", "gpu_uwh", "metered_uwh", "reported_uwh"),
    *("operational_ug", "embodied_ug", "idle_uwh", "fallback_uwh", "flat_price_uwh", "tdp_uwh", "peak", "electricity"),
]
MEANS = ["cpu_share", "memory_share", "gpu_share", "intensity", "price"]
TEXTS = ["kind", "site", "machine", "unit"]
INTEGERS = ["project_id", "person_id", "ended", "day", "amount", "adjusted", "posted_at"]
KEEP_FORMER_RUN = (
    "INSERT INTO former_runs (id, cluster, job, label, began) "
    "SELECT OLD.id, OLD.cluster, OLD.job, OLD.label, OLD.began "
    "WHERE EXISTS (SELECT 1 FROM entries WHERE source = 'run' AND source_id = OLD.id) ON CONFLICT DO NOTHING"
)


def upgrade() -> None:
    sqlite = op.get_bind().dialect.name == "sqlite"
    op.execute("DROP TRIGGER runs_keep_former" if sqlite else "ALTER INDEX entries_key RENAME TO old_entries_key")
    op.drop_index("entries_by_run")
    op.drop_index("entries_by_day")
    op.rename_table("entries", "old_entries")
    _create_tables()
    _copy_entries()
    op.drop_table("old_entries")
    op.create_index("entries_by_source_id", "entries", ["source_id"])
    op.create_index("entries_by_day", "entries", ["day", "id"])
    op.create_index("entries_by_project_id", "entries", ["project_id", "ended"])
    _create_triggers(sqlite)
    _split_spending_by_person()


def _required(type_: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:
    return [sa.Column(name, type_, nullable=False) for name in names]


def _create_tables() -> None:
    op.create_table(
        "entries",
        sa.Column("id", ROW_ID, autoincrement=False),
        *_required(sa.Text, "source", *TEXTS),
        *_required(sa.BigInteger, "source_id", "began", *INTEGERS, "terms_id"),
        sa.PrimaryKeyConstraint("id", name="entries_key"),
    )
    op.create_table(
        "terms",
        sa.Column("id", ROW_ID),
        *_required(sa.BigInteger, *VERSIONS),
        *_required(sa.Double, "factor"),
        *_required(sa.Text, "sources", "price_sources"),
        sa.PrimaryKeyConstraint("id", name="terms_key"),
    )
    op.create_table(
        "run_measures",
        sa.Column("entry_id", ROW_ID, autoincrement=False),
        *_required(sa.BigInteger, *MEASURES),
        *_required(sa.Double, *MEANS),
        sa.PrimaryKeyConstraint("entry_id", name="run_measures_key"),
    )


def _copy_entries() -> None:
    terms, detail, kept = ", ".join(TERMS), ", ".join(MEASURES + MEANS), ["id", *TEXTS, *INTEGERS]
    op.execute(f"INSERT INTO terms ({terms}) SELECT DISTINCT {terms} FROM old_entries")
    op.execute(f"INSERT INTO run_measures (entry_id, {detail}) SELECT id, {detail} FROM old_entries")
    # Statements were priced by the start that a run had when it was first charged, so its entries keep that one.
    op.execute(
        f"INSERT INTO entries ({', '.join(kept)}, source, source_id, began, terms_id) "
        f"SELECT {', '.join(f'e.{name}' for name in kept)}, 'run', e.run, coalesce(f.began, r.began, 0), t.id "
        f"FROM old_entries e LEFT JOIN terms t USING ({terms}) "
        "LEFT JOIN former_runs f ON f.id = e.run LEFT JOIN runs r ON r.id = e.run"
    )
    # The late record of a resize may have moved that start since. Settlement then moves the same amount to it.
    op.execute(
        "INSERT INTO stale_runs SELECT r.id FROM former_runs f JOIN runs r ON r.id = f.id "
        "WHERE r.began != f.began AND r.final ON CONFLICT DO NOTHING"
    )


def _create_triggers(sqlite: bool) -> None:
    if sqlite:
        keep = "CREATE TRIGGER runs_keep_former AFTER DELETE ON runs FOR EACH ROW WHEN (OLD.final)"
        op.execute(f"{keep} BEGIN {KEEP_FORMER_RUN}; END")
    else:
        keep = "CREATE OR REPLACE FUNCTION keep_run() RETURNS trigger LANGUAGE plpgsql"
        op.execute(f"{keep} AS $$ BEGIN {KEEP_FORMER_RUN}; RETURN NULL; END $$")
    for table in ("entries", "terms", "run_measures"):
        if sqlite:
            refuse = "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
            for action in ("update", "delete"):
                op.execute(f"CREATE TRIGGER {table}_no_{action} BEFORE {action} ON {table} {refuse}")
        else:
            actions = "UPDATE OR DELETE OR TRUNCATE"
            op.execute(f"CREATE TRIGGER {table}_no_change BEFORE {actions} ON {table} EXECUTE FUNCTION refuse()")


def _split_spending_by_person() -> None:
    op.drop_table("spending")
    op.create_table(
        "spending",
        *_required(sa.BigInteger, "project_id"),
        *_required(sa.Text, "unit"),
        *_required(sa.BigInteger, "since", "person_id", "amount"),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="spending_project_id_fk"),
        sa.PrimaryKeyConstraint("project_id", "unit", "since", "person_id", name="spending_key"),
        sqlite_with_rowid=False,
    )
    op.execute("""
        WITH edges AS (
            SELECT project_id, unit, since FROM grants WHERE amends IS NULL
            UNION SELECT project_id, unit, until FROM grants WHERE amends IS NULL
        ), periods AS (
            SELECT *, lead(since) OVER (PARTITION BY project_id, unit ORDER BY since) AS until FROM edges
        )
        INSERT INTO spending
        SELECT p.project_id, p.unit, p.since, e.person_id, sum(e.amount) FROM periods p CROSS JOIN entries e
        WHERE e.project_id = p.project_id AND e.unit = p.unit
            AND e.ended >= p.since AND e.ended < coalesce(p.until, 9223372036854775807)
        GROUP BY p.project_id, p.unit, p.since, e.person_id
    """)
