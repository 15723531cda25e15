"""A scheduler gives every job on a node the whole node's energy. This divides it between them."""

import polars as pl

from joulebook.core.accounting.allocation import allocate, by_node
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.model import Model, estimate

col = pl.col
HAS_NODE_FIGURE = col("node_wide") & col("energy_j").is_not_null() & (col("nodes") != "")
STAY = {"cluster": pl.String, "node": pl.String, **dict.fromkeys(["since", "end", "segment", "weight"], pl.Int64)}


def stays(segments: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """Return a row for each node of each segment that has a node's figure but held only part of the node.

    Its `weight` is what the machine's ratings say that it draws there, in tenths of a watt.
    """
    if (segments := segments.filter(HAS_NODE_FIGURE, col("elapsed") > 0)).is_empty():
        return pl.DataFrame(schema=STAY)
    found = [pl.DataFrame(schema=STAY)]
    sharing = allocate(segments, catalog).filter(~col("whole_nodes"), col("id").is_first_distinct())
    for (machine_id,), rows in sharing.partition_by("machine_id", as_dict=True).items():
        model = Model.of(catalog.machine[machine_id].spec)
        busy = (col("busy_ms") / col("elapsed")).fill_null(col("cpu") * model.use)
        held = rows.select("cpu", "memory", "gpu", busy).to_numpy().T / rows["node_count"].to_numpy()
        idle, above = estimate(model, *held)
        weight = pl.Series((10 * (idle + above).sum(axis=0)).round().clip(1)).cast(pl.Int64)
        found.append(by_node(rows.with_columns(segment="id", weight=weight)).select(*STAY))
    return pl.concat(found)


def weight_beside(wanted: pl.DataFrame, present: pl.DataFrame) -> pl.Series:
    """For each of the `wanted` stays, the sum of weight x time of the `present` ones on its node while it lasted."""
    node = ["cluster", "node"]
    steps = pl.concat(
        present.select(*node, t=edge, step=sign * col("weight")) for edge, sign in (("since", 1), ("end", -1))
    )
    marks = (wanted.select(*node, t=edge, step=pl.lit(0, pl.Int64)) for edge in ("since", "end"))
    # Each node's steps add up to 0, so one running sum serves for all of them.
    timeline = pl.concat([steps, *marks]).with_row_index().sort(*node, "t")
    area = (col("step").cum_sum().shift(fill_value=0) * col("t").diff().fill_null(0)).cum_sum()
    at_marks = timeline.with_columns(area=area).sort("index")["area"][len(steps) :]
    return at_marks[len(wanted) :] - at_marks[: len(wanted)]


def divide(segments: pl.DataFrame, present: pl.DataFrame) -> pl.DataFrame:
    """Reduce each segment's `energy_j` to its part of all that the `present` stays weigh on its nodes."""
    if (own := present.filter(col("segment").is_in(segments["id"].implode()))).is_empty():
        return segments
    own = own.with_columns(everyone=weight_beside(own, present), own=col("weight") * (col("end") - col("since")))
    parts = own.group_by(id="segment").agg(part=(col("own").sum() / col("everyone").sum()).fill_nan(1))
    segments = segments.join(parts, on="id", how="left", maintain_order="left")
    return segments.with_columns(col("energy_j") * col("part").fill_null(1)).drop("part")
