"""Finding the machine that each new record ran on."""

import polars as pl

from joulebook.core.accounting.allocation import place
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.gpu_parts import SHARD
from joulebook.core.accounting.units import SECOND
from joulebook.files.outcome import Outcome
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


def check_sizes(placed: Rows, catalog: Catalog, outcome: Outcome) -> None:
    """Refuse shards of an unknown size, and point out runs that are larger than their nodes."""
    sizes = {v.id: v.spec for v in catalog.machines}
    unsized = [id_ for id_, machine in sizes.items() if SHARD not in machine.gpu_shares]
    placed.refuse(
        col("gpu_types").str.contains(f"(?:^|,){SHARD}=") & col("machine_id").is_in(unsized),
        pl.format(
            "gpus: say what part of a card a shard is; for machine {}, set gpu_shares.shard, such as 0.25", "home"
        ),
    )
    large = placed.frame.filter(
        col("problem").is_null(), col("elapsed") > 0, (col("listed") > 0) | (col("node_count") > 0)
    )
    if large.is_empty():
        return
    cores_a_node = col("machine_id").replace_strict({id_: machine.cores for id_, machine in sizes.items()})
    large = large.filter(col("cores") > cores_a_node * pl.max_horizontal("listed", "node_count"))
    # Those few are counted on all of their machines.
    facts = large.select("line", "job", "cluster", "nodes", "partition", "home", "began", "cores", "node_count")
    room = (cores_a_node * pl.when(col("listed") > 0).then("listed").otherwise("node_count")).sum().over("line")
    too_large = place(facts, catalog).with_columns(room=room).filter(col("cores") > col("room"))
    for run in too_large.unique("home", keep="first", maintain_order=True).iter_rows(named=True):
        outcome.note(
            f"job {run['job']} has {run['cores']:g} cores, but its nodes of machine {run['home']} have only "
            f"{run['room']:g}, so it is charged for those. Is this the right cluster? If the scheduler counts "
            "threads, the machine's `cores` must count them too"
        )
