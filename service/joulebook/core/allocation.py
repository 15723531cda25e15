"""Which machines a run was on, and what share of them it held."""

from collections import Counter
from functools import lru_cache

import numpy as np
import polars as pl

from joulebook.core.catalog import Catalog, Setup, Version
from joulebook.core.hostlists import expand
from joulebook.core.specs import Machine
from joulebook.core.units import SECOND

PLACE = ["epoch", "cluster", "nodes", "partition", "home"]


def machine_of(setup: Setup, cluster: str, node: str, partition: str, home: str) -> Version[Machine] | None:
    """`home` is the machine that took the run in: a stored run keeps it if no other claims it."""
    return setup.machine_of(cluster, node, partition) or setup.machines.get(home)


def place(runs: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """A row for each run and each machine that it was on, largest first, or one that names a `problem`.

    The machines are those in force when the run started.
    """
    changes = np.array(catalog.changes)
    runs = runs.with_columns(epoch=changes[np.searchsorted(changes, runs["began"].to_numpy(), "right") - 1])
    distinct = runs.select(PLACE).unique(maintain_order=True)
    found = [
        (k, *row)
        for k, (epoch, *where) in enumerate(distinct.iter_rows())
        for row in _machines(catalog.at(epoch), *where)
    ]
    schema = {"k": pl.UInt32, "machine_id": pl.Int64, "listed": pl.Int64, "problem": pl.String}
    places = distinct.with_row_index("k").join(
        pl.DataFrame(found, schema, orient="row"), on="k", maintain_order="right"
    )
    return runs.join(places.drop("k"), on=PLACE, maintain_order="left_right")


@lru_cache(maxsize=2**16)
def _machines(
    setup: Setup, cluster: str, nodes: str, partition: str, home: str
) -> list[tuple[int | None, int, str | None]]:
    """(machine, how many of the nodes are its, problem)."""
    try:
        names = expand(nodes)
    except ValueError as error:
        return [(None, 0, f"nodes: {error}")]
    counts: Counter[int] = Counter()
    listed, others = setup.listed.get(cluster, {}), machine_of(setup, cluster, "", partition, home)
    for node in names or ("",):
        if not (machine := listed.get(node, others)):
            named = f"node {node!r} or " if node else ""
            problem = f"no machine of cluster {cluster!r} has {named}partition {partition!r}; add it to the site file"
            return [(None, 0, problem)]
        counts[machine.id] += bool(node)
    return [(machine_id, count, None) for machine_id, count in counts.most_common()]


def allocate(runs: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """`place`, with the run's amounts divided between its machines and turned into shares.

    Adds `node_count`, the shares `cpu`, `memory` (in nodes) and `gpu` (in cards), `busy_ms` (in
    node-ms, or null) and `whole_nodes`.
    """
    col = pl.col
    sizes = pl.DataFrame(
        [(v.id, v.spec.cores, v.spec.gpus, v.spec.memory_gb, v.spec.rating_w) for v in catalog.machines],
        {
            "machine_id": pl.Int64,
            **dict.fromkeys(["has_cores", "has_gpus", "has_memory", "has_w"], pl.Float64),
        },
        orient="row",
    )
    rows = place(runs, catalog).join(sizes, on="machine_id", maintain_order="left")
    needed = pl.max_horizontal(
        col("cores") / col("has_cores"), pl.when(col("has_gpus") > 0).then(col("cards") / col("has_gpus")), 1
    )
    rows = rows.with_columns(
        node_count=pl.when(col("listed") > 0).then("listed").otherwise(col("node_count").fill_null(needed.ceil()))
    )
    if len(rows) > len(runs):
        by_cores, by_gpus, by_rating = (
            col("node_count") * col(size) / (col("node_count") * col(size)).sum().over("id")
            for size in ("has_cores", "has_gpus", "has_w")
        )
        rows = rows.with_columns(
            col("cores", "memory_gb", "cpu_s") * by_cores,
            col("gpus", "cards") * by_gpus.fill_nan(by_cores),
            col("energy_j") * by_rating,
        )

    nodes, cpu = col("node_count"), col("cores") / col("has_cores")
    all_cores, all_gpus = cpu >= nodes - 1e-9, col("cards") >= nodes * col("has_gpus") - 1e-9
    # Slurm's log has no word for --exclusive, but shows it as all the cores and all the GPUs.
    exclusive = col("exclusive").fill_null(all_cores & all_gpus)
    memory = (col("memory_gb") / col("has_memory")).fill_null(cpu)
    return rows.with_columns(
        exclusive=exclusive,
        whole_nodes=exclusive | all_cores,
        cpu=pl.when(exclusive).then(nodes).otherwise(cpu.clip(0, nodes)),
        memory=pl.when(exclusive).then(nodes).otherwise(memory.clip(0, nodes)),
        gpu=pl.when(exclusive).then(col("cards").clip(nodes * col("has_gpus"))).otherwise("cards"),
    ).with_columns(
        # A job of under a second is logged as 0 s, yet its CPU time is real.
        busy_ms=(col("cpu_s") * SECOND / col("has_cores")).clip(
            0, col("cpu") * pl.when(col("elapsed") > 0).then("elapsed").otherwise(SECOND)
        )
    )
