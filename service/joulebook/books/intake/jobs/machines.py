"""Finding the machine that each new record ran on."""

import polars as pl

from joulebook.core.accounting.allocation import place
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.units import SECOND
from joulebook.files.rows import Rows

col = pl.col
MAX_NODE_SECONDS = 1e10


def on_machines(rows: pl.DataFrame, cluster: str, catalog: Catalog, now: int) -> Rows:
    """Add each row's machine, as `home`, and its site. Refuse the rows that match no machine."""
    machine = col("machine_id").replace_strict({v.id: v.name for v in catalog.machines}, default=None)
    site = col("machine_id").replace_strict({v.id: v.spec.site for v in catalog.machines}, default=None)

    def placed(rows: pl.DataFrame, when: pl.Expr) -> pl.DataFrame:
        found = place(rows.drop("problem", "machine_id", "listed", strict=False).with_columns(began=when), catalog)
        return found.filter(col("line").is_first_distinct()).with_columns(home=machine.fill_null(""))

    # A job that never had a node costs nothing anywhere, so any machine may take it.
    first = next(version.name for version in catalog.machines if version.spec.cluster == cluster)
    nowhere = (col("nodes") == "") & (col("start") == col("end")) & col("energy_j").is_null()
    found = placed(rows.with_columns(home=pl.when(nowhere).then(pl.lit(first)).otherwise(pl.lit(""))), col("start"))
    if len(lost := found.filter(col("machine_id").is_null())):
        # If no machine matched when the job ran, try today's machines.
        found = pl.concat([found.drop_nulls("machine_id"), placed(lost, pl.lit(now)).select(found.columns)])
    checked = Rows(found.with_columns(site=site))
    nodes = pl.max_horizontal("listed", "node_count")
    checked.refuse(nodes * col("elapsed") > MAX_NODE_SECONDS * SECOND, "nodes: no machine gives a run so much time")
    return checked
