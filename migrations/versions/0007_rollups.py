"""Coarser sums of the ledger and of the meters' books, for a whole site's reports."""

from datetime import date, timedelta
from itertools import pairwise

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

EPOCH = date(1970, 1, 1)
TOTALS = [
    *("amount", "runs", "core_ms", "gpu_ms", "cpu_uwh", "memory_uwh", "gpu_uwh"),
    *("metered_uwh", "reported_uwh", "operational_ug", "embodied_ug"),
]
BOOKS = ["meter_mj", "runs_mj", "unmatched_mj", "site_mj"]
KEYS = {"machine": "machine, 0, 0", "project_id": "'', project_id, 0", "person_id": "'', 0, person_id"}


def upgrade() -> None:
    op.create_table(
        "rollups",
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("level", "site", "machine", "unit")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("day", "project_id", "person_id", *TOTALS)),
        sa.PrimaryKeyConstraint("level", "day", "site", "machine", "project_id", "person_id", "unit"),
        sqlite_with_rowid=False,
    )
    for key in ("machine", "project_id"):
        _fill(key, "1d", "day", f"GROUP BY day, site, unit, {key}")
    if (span := op.get_bind().exec_driver_sql("SELECT min(day), max(day) FROM daily").one())[0] is not None:
        first, last = ((EPOCH + timedelta(days=day)).year for day in span)
        months = [(date(year, month, 1) - EPOCH).days for year in range(first, last + 2) for month in range(1, 13)]
        for key, name, edges in (
            ("project_id", "1mo", months),
            ("person_id", "1mo", months),
            ("person_id", "1y", months[::12]),
        ):
            for start, end in pairwise(edges):
                _fill(key, name, str(start), f"WHERE day >= {start} AND day < {end} GROUP BY site, unit, {key}")

    op.create_table(
        "cluster_hours",
        sa.Column("cluster", sa.Text(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("hour", *BOOKS)),
        sa.PrimaryKeyConstraint("cluster", "hour"),
        sqlite_with_rowid=False,
    )
    op.execute(f"INSERT INTO cluster_hours SELECT cluster, hour, {_sums(BOOKS)} FROM hours GROUP BY cluster, hour")
    odd = sa.text("set_aside IS NOT NULL OR problem IS NOT NULL")
    op.create_index("hours_set_aside", "hours", ["cluster", "hour"], sqlite_where=odd, postgresql_where=odd)


def _fill(key: str, span: str, day: str, rest: str) -> None:
    op.execute(
        f"INSERT INTO rollups (level, day, site, unit, machine, project_id, person_id, {', '.join(TOTALS)}) "
        f"SELECT '{key} {span}', {day}, site, unit, {KEYS[key]}, {_sums(TOTALS)} FROM daily {rest}"
    )


def _sums(columns: list[str]) -> str:
    return ", ".join(f"sum({name})" for name in columns)
