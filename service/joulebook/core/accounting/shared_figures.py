"""A scheduler gives every job on a node the whole node's energy. This divides it between them."""

import numpy as np
import polars as pl

from joulebook.core.accounting import figures
from joulebook.core.accounting.allocation import allocate, by_node
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.model import Model, estimate
from joulebook.core.accounting.units import SECOND, ratio

col = pl.col
HAS_NODE_FIGURE = col("node_wide") & col("energy_j").is_not_null() & (col("nodes") != "")
STAY = {"cluster": pl.String, "node": pl.String, **dict.fromkeys(["since", "end", "segment", "weight"], pl.Int64)}
STAY |= {"node_j": pl.Float64}
NODE = ["cluster", "node"]


def stays(segments: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """Return a row for each node of each segment that has a node's figure but held only part of the node.

    Its `weight` is what the machine's ratings say that it draws there, in tenths of a watt, in the parts that the
    figure covers. `node_j` is what that node drew meanwhile, which is known if the segment had no other node.
    """
    if (segments := segments.filter(HAS_NODE_FIGURE, col("elapsed") > 0)).is_empty():
        return pl.DataFrame(schema=STAY)
    found = [pl.DataFrame(schema=STAY)]
    sharing = allocate(segments, catalog).filter(~col("whole_nodes"), col("id").is_first_distinct())
    for (machine_id,), rows in sharing.partition_by("machine_id", as_dict=True).items():
        model = Model.of(machine := catalog.machine[machine_id].spec)
        given = rows.select(col("energy_j") * SECOND, "node_count", col("end") - col("since")).cast(pl.Float64)
        mj, nodes, ms = given.to_numpy().T
        figure = figures.for_nodes(mj, nodes, ms, model, machine)
        busy = (col("busy_ms") / col("elapsed")).fill_null(col("cpu") * model.use)
        held = rows.select("cpu", "memory", "gpu", busy).to_numpy().T / nodes
        idle, above = estimate(model, *held)
        weight = pl.Series((10 * ((idle + above) * figure.covers).sum(axis=0)).round().clip(1)).cast(pl.Int64)
        node_j = pl.Series(np.where(np.isnan(figure.mj), np.nan, mj / SECOND), nan_to_null=True)
        found.append(by_node(rows.with_columns(segment="id", weight=weight, node_j=node_j)).select(*STAY))
    return pl.concat(found).with_columns(pl.when(col("segment").is_unique()).then("node_j"))


def weight_beside(wanted: pl.DataFrame, present: pl.DataFrame) -> pl.Series:
    """For each of the `wanted` stays, the sum of weight x time of the `present` ones on its node while it lasted."""
    steps = pl.concat(
        present.select(*NODE, t=edge, step=sign * col("weight")) for edge, sign in (("since", 1), ("end", -1))
    )
    marks = (wanted.select(*NODE, t=edge, step=pl.lit(0, pl.Int64)) for edge in ("since", "end"))
    # Each node's steps add up to 0, so one running sum serves for all of them.
    timeline = pl.concat([steps, *marks]).with_row_index().sort(*NODE, "t")
    area = (col("step").cum_sum().shift(fill_value=0) * col("t").diff().fill_null(0)).cum_sum()
    at_marks = timeline.with_columns(area=area).sort("index")["area"][len(steps) :]
    return at_marks[len(wanted) :] - at_marks[: len(wanted)]


def divide(segments: pl.DataFrame, present: pl.DataFrame) -> pl.DataFrame:
    """Add the `own_part` of each segment's figure, given the stays that were `present` on its nodes.

    A shorter run that lies within the segment's time has a figure of its own for that time, so its energy is taken out
    first. The rest is divided between the segment and its other neighbours, by weight x time.
    """
    if not present["segment"].is_in(segments["id"].implode()).any():
        return segments.with_columns(own_part=1.0)
    present = present.sort(*NODE, "since", "segment").with_columns(own=col("weight") * (col("end") - col("since")))
    present = _without_inner_stays(present.with_columns(everyone=weight_beside(present, present)))
    parts = present.group_by(id="segment").agg(col("own", "everyone", "inner_j").sum())
    left = (1 - col("inner_j") / col("energy_j")).clip(0)
    own_part = (left * col("own") / col("everyone")).fill_nan(None).fill_null(1)
    joined = segments.join(parts, on="id", how="left", maintain_order="left")
    return joined.select(*segments.columns, own_part=own_part)


def _without_inner_stays(present: pl.DataFrame) -> pl.DataFrame:
    """Take the stays that lie within each stay out of its `everyone`, and add up their energy as `inner_j`.

    `present` is in order of node and start.
    """
    # Times are counted on from one node to the next, so that one search serves for all nodes.
    offset = pl.struct(NODE).rle_id().cast(pl.Int64) * (pl.max("end") - pl.min("since") + 1)
    since, end = present.select(col("since") + offset, col("end") + offset).to_numpy().T
    first, last = since.searchsorted(since), since.searchsorted(end)
    own, everyone, node_j = (present[name].to_numpy().astype(float) for name in ("own", "everyone", "node_j"))
    length, has_figure = end - since, ~np.isnan(node_j)
    inner_j, own_j = np.zeros(len(own)), node_j * ratio(own, everyone)
    in_company = np.flatnonzero(last - first > 1)
    for k in in_company[length[in_company].argsort()].tolist():
        begun = slice(first[k], last[k])
        inner = has_figure[begun] & (end[begun] <= end[k]) & (length[begun] < length[k])
        if inner.any():
            inner_j[k] = own_j[begun][inner].sum()
            everyone[k] -= own[begun][inner].sum()
            own_j[k] = max(node_j[k] - inner_j[k], 0) * own[k] / everyone[k]
    return present.with_columns(everyone=everyone, inner_j=inner_j)
