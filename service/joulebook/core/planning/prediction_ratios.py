"""How time and load change from one machine to another, according to the people who ran similar jobs on both."""

import polars as pl

from joulebook.core.planning.prediction import CROWD, Ratio, Ratios
from joulebook.core.planning.prediction_history import History

col = pl.col


def ratios(history: History, crowd: int = CROWD) -> Ratios:
    """Each person counts once, and a pair of machines has no ratio until `crowd` people have run on both."""
    runs = pl.DataFrame({name: getattr(history, name) for name in history.__dataclass_fields__}).filter("finished")
    # Jobs are alike by name, size and, where there is no name, limit.
    like = ["person", "name", "cores", "gpus", "limit_s"]
    runs = runs.with_columns(limit_s=pl.when(col("name") == "").then(col("limit_s").fill_nan(0)).otherwise(0))
    usual = runs.group_by(*like, "machine").agg(col("elapsed_s", "load").log().median())
    pairs = usual.join(usual, on=like, suffix="_to").filter(col("machine") != col("machine_to"))
    each = pairs.group_by("machine", "machine_to", "person").agg(
        time=(col("elapsed_s_to") - col("elapsed_s")).median(), load=(col("load_to") - col("load")).median()
    )
    # Use a mean with the outliers clipped, since a median would reveal one person's figure.
    tamed = (c.clip(c.quantile(0.2, "lower"), c.quantile(0.8, "higher")).mean() for c in (col("time"), col("load")))
    found = each.group_by("machine", "machine_to").agg(*tamed, people=pl.len()).filter(col("people") >= crowd)
    return {(origin, to): Ratio(*ratio) for origin, to, *ratio in found.iter_rows()}
