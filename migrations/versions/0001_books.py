"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

REFUSAL = "'the ledger is append-only'"


def upgrade() -> None:
    _create_tables()
    if op.get_bind().dialect.name == "sqlite":
        refuse = f"BEGIN SELECT RAISE(ABORT, {REFUSAL}); END"
        for action in ("update", "delete"):
            op.execute(f"CREATE TRIGGER entries_no_{action} BEFORE {action} ON entries {refuse}")
    else:
        op.execute(f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE {REFUSAL}; END $$")
        actions = "UPDATE OR DELETE OR TRUNCATE"
        op.execute(f"CREATE TRIGGER entries_no_change BEFORE {actions} ON entries EXECUTE FUNCTION refuse()")


def _create_tables() -> None:
    op.create_table(
        "aliases",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("party_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", "site", name=op.f("aliases_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "awaited",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "node", "hour", "job", name=op.f("awaited_key")),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("awaited_by_job"), "awaited", ["job"], unique=False)
    op.create_table(
        "batches",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("fresh", sa.Boolean(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("batches_key")),
    )
    op.create_index("batches_by_node", "batches", ["cluster", "node", "end", "start", "digest"], unique=True)
    op.create_index(
        "batches_fresh",
        "batches",
        ["id"],
        unique=False,
        sqlite_where=sa.text("fresh"),
        postgresql_where=sa.text("fresh"),
    )
    op.create_table(
        "daily",
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("day", sa.BigInteger(), nullable=False),
        sa.Column("project_id", sa.BigInteger(), nullable=False),
        sa.Column("person_id", sa.BigInteger(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("core_ms", sa.BigInteger(), nullable=False),
        sa.Column("gpu_ms", sa.BigInteger(), nullable=False),
        sa.Column("cpu_uwh", sa.BigInteger(), nullable=False),
        sa.Column("memory_uwh", sa.BigInteger(), nullable=False),
        sa.Column("gpu_uwh", sa.BigInteger(), nullable=False),
        sa.Column("metered_uwh", sa.BigInteger(), nullable=False),
        sa.Column("reported_uwh", sa.BigInteger(), nullable=False),
        sa.Column("operational_ug", sa.BigInteger(), nullable=False),
        sa.Column("embodied_ug", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("day", "site", "machine", "project_id", "person_id", "unit", name=op.f("daily_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "definitions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("applied_by", sa.Text(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("applied_at", sa.BigInteger(), nullable=False),
        sa.Column("retired", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("definitions_key")),
    )
    op.create_table(
        "disputes",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("records", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "job", name=op.f("disputes_key")),
    )
    op.create_table(
        "entries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("sources", sa.Text(), nullable=False),
        sa.Column("price_sources", sa.Text(), nullable=False),
        sa.Column("posted_at", sa.BigInteger(), nullable=False),
        sa.Column("run", sa.BigInteger(), nullable=False),
        sa.Column("project_id", sa.BigInteger(), nullable=False),
        sa.Column("person_id", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=False),
        sa.Column("day", sa.BigInteger(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("runs", sa.BigInteger(), nullable=False),
        sa.Column("core_ms", sa.BigInteger(), nullable=False),
        sa.Column("gpu_ms", sa.BigInteger(), nullable=False),
        sa.Column("cpu_uwh", sa.BigInteger(), nullable=False),
        sa.Column("memory_uwh", sa.BigInteger(), nullable=False),
        sa.Column("gpu_uwh", sa.BigInteger(), nullable=False),
        sa.Column("metered_uwh", sa.BigInteger(), nullable=False),
        sa.Column("reported_uwh", sa.BigInteger(), nullable=False),
        sa.Column("operational_ug", sa.BigInteger(), nullable=False),
        sa.Column("embodied_ug", sa.BigInteger(), nullable=False),
        sa.Column("idle_uwh", sa.BigInteger(), nullable=False),
        sa.Column("fallback_uwh", sa.BigInteger(), nullable=False),
        sa.Column("flat_price_uwh", sa.BigInteger(), nullable=False),
        sa.Column("tdp_uwh", sa.BigInteger(), nullable=False),
        sa.Column("peak", sa.BigInteger(), nullable=False),
        sa.Column("electricity", sa.BigInteger(), nullable=False),
        sa.Column("site_id", sa.BigInteger(), nullable=False),
        sa.Column("machine_id", sa.BigInteger(), nullable=False),
        sa.Column("fit_id", sa.BigInteger(), nullable=False),
        sa.Column("tariffs_id", sa.BigInteger(), nullable=False),
        sa.Column("tariff", sa.BigInteger(), nullable=False),
        sa.Column("factor", sa.Double(), nullable=False),
        sa.Column("cpu_share", sa.Double(), nullable=False),
        sa.Column("memory_share", sa.Double(), nullable=False),
        sa.Column("gpu_share", sa.Double(), nullable=False),
        sa.Column("intensity", sa.Double(), nullable=False),
        sa.Column("price", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("entries_key")),
    )
    op.create_index(op.f("entries_by_run"), "entries", ["run"], unique=False)
    op.create_table(
        "feeds",
        sa.Column("zone", sa.Text(), nullable=False),
        sa.Column("signal", sa.Text(), nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("asked", sa.Text(), nullable=False),
        sa.Column("redo", sa.Text(), nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column("not_before", sa.BigInteger(), nullable=False),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("asked_since", sa.BigInteger(), nullable=False),
        sa.Column("fetched_at", sa.BigInteger(), nullable=True),
        sa.Column("error_at", sa.BigInteger(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("zone", "signal", name=op.f("feeds_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "grid_values",
        sa.Column("zone", sa.Text(), nullable=False),
        sa.Column("signal", sa.Text(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("revised_at", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("estimated", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("zone", "signal", "end", "start", "basis", "source", name=op.f("grid_values_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "hours",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("meter_mj", sa.BigInteger(), nullable=False),
        sa.Column("runs_mj", sa.BigInteger(), nullable=False),
        sa.Column("unmatched_mj", sa.BigInteger(), nullable=False),
        sa.Column("site_mj", sa.BigInteger(), nullable=False),
        sa.Column("set_aside", sa.Text(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("cluster", "node", "hour", name=op.f("hours_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "metered_clusters",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", name=op.f("metered_clusters_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "people",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("people_key")),
    )
    op.create_table(
        "placements",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("segment", sa.BigInteger(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "node", "end", "segment", name=op.f("placements_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "profiles",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("segment", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "node", "hour", "segment", name=op.f("profiles_key")),
    )
    op.create_index(op.f("profiles_by_segment"), "profiles", ["segment"], unique=False)
    op.create_table(
        "projects",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("enforced", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("projects_key")),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("site", sa.Text(), nullable=False),
        sa.Column("home", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("partition", sa.Text(), nullable=False),
        sa.Column("qos", sa.Text(), nullable=False),
        sa.Column("nodes", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("run", sa.BigInteger(), nullable=False),
        sa.Column("person_id", sa.BigInteger(), nullable=False),
        sa.Column("project_id", sa.BigInteger(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("elapsed", sa.BigInteger(), nullable=False),
        sa.Column("began", sa.BigInteger(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("revised_at", sa.BigInteger(), nullable=False),
        sa.Column("fit_id", sa.BigInteger(), nullable=False),
        sa.Column("submit", sa.BigInteger(), nullable=True),
        sa.Column("node_count", sa.BigInteger(), nullable=True),
        sa.Column("cores", sa.Double(), nullable=False),
        sa.Column("gpus", sa.Double(), nullable=True),
        sa.Column("cards", sa.Double(), nullable=True),
        sa.Column("memory_gb", sa.Double(), nullable=True),
        sa.Column("cpu_s", sa.Double(), nullable=True),
        sa.Column("energy_j", sa.Double(), nullable=True),
        sa.Column("node_wide", sa.Boolean(), nullable=False),
        sa.Column("from_steps", sa.Boolean(), nullable=False),
        sa.Column("final", sa.Boolean(), nullable=False),
        sa.Column("exclusive", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("runs_key")),
    )
    op.create_index(op.f("runs_by_end"), "runs", ["end"], unique=False)
    op.create_index(op.f("runs_by_job"), "runs", ["job"], unique=False)
    op.create_index(
        "runs_by_label",
        "runs",
        ["label"],
        unique=False,
        sqlite_where=sa.text("label IS NOT NULL"),
        postgresql_where=sa.text("label IS NOT NULL"),
    )
    op.create_table(
        "stale_hours",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "node", "hour", name=op.f("stale_hours_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "stale_runs",
        sa.Column("segment", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("segment", name=op.f("stale_runs_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "grants",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("project_id", sa.BigInteger(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("granted_by", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("granted_at", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("grants_project_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("grants_key")),
    )
    op.create_index(op.f("grants_by_project_id"), "grants", ["project_id"], unique=False)
    op.create_table(
        "members",
        sa.Column("person_id", sa.BigInteger(), nullable=False),
        sa.Column("project_id", sa.BigInteger(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["person_id"], ["people.id"], name=op.f("members_person_id_fk")),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("members_project_id_fk")),
        sa.PrimaryKeyConstraint("person_id", "project_id", name=op.f("members_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "spending",
        sa.Column("project_id", sa.BigInteger(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("spending_project_id_fk")),
        sa.PrimaryKeyConstraint("project_id", "unit", "since", name=op.f("spending_key")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=True),
        sa.Column("site", sa.Text(), nullable=True),
        sa.Column("person_id", sa.BigInteger(), nullable=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("revoked_at", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["person_id"], ["people.id"], name=op.f("tokens_person_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("tokens_key")),
    )
    op.create_index(op.f("tokens_by_digest"), "tokens", ["digest"], unique=True)
    op.create_table(
        "replies",
        sa.Column("token_id", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("reply", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name=op.f("replies_token_id_fk")),
        sa.PrimaryKeyConstraint("token_id", "key", name=op.f("replies_key")),
        sqlite_with_rowid=False,
    )
