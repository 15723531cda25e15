"""When a new machine enters service. It may hold for all time only if that takes no run from another machine."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from sqlalchemy import Connection, func, select

from joulebook.books.facts.runs.tables import runs
from joulebook.books.intake.site.edits import Edit
from joulebook.core.accounting.allocation import place
from joulebook.core.accounting.catalog import Catalog, Version
from joulebook.core.accounting.units import ALWAYS
from joulebook.db import bulk

col = pl.col


def takes_over(conn: Connection, old: Catalog, edit: Edit, others: Sequence[Edit]) -> bool:
    """Whether the edit adds a machine that replaces one with a history, or that would move stored runs."""
    if edit.kind != "machine" or edit.before is not None:
        return False
    cluster = edit.spec.cluster
    where = [runs.c.cluster, runs.c.nodes, runs.c.partition, runs.c.home]
    span = func.min(runs.c.began).label("first"), func.max(runs.c.began).label("last")
    stored = bulk.load(conn, select(*where, *span).where(runs.c.cluster == cluster).group_by(*where))
    if stored.is_empty():
        return False
    if any(other.kind == "machine" and other.retired and other.spec.cluster == cluster for other in others):
        return True
    # Place each kind of run once for each set of definitions that it may have started under.
    starts = stored.join(pl.DataFrame({"change": old.changes}), how="cross").filter(col("change") <= col("last"))
    starts = starts.with_columns(began=pl.max_horizontal("first", "change")).drop("change").unique(maintain_order=True)
    added = Version(0, edit.name, ALWAYS, edit.spec)
    new = replace(old, machines=[*old.machines, added])
    return not place(starts, old)["machine_id"].equals(place(starts, new)["machine_id"])
