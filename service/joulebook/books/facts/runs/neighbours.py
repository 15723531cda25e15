"""Finding the runs that were on the same nodes at the same time, and so have the same energy in their figures."""

import polars as pl
from sqlalchemy import Connection, func, select

from joulebook.books.facts.runs.segments import segments
from joulebook.books.facts.runs.tables import stays
from joulebook.core.accounting import shared_figures
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.shared_figures import HAS_NODE_FIGURE, STAY
from joulebook.db import bulk

col = pl.col


def with_own_figures(conn: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    """Add the `own_part` of each segment's figure, which is less than 1 where it is for nodes that it shared."""
    return shared_figures.divide(rows, around(conn, rows.filter(HAS_NODE_FIGURE)))


def replace(conn: Connection, catalog: Catalog, old: pl.DataFrame, new: pl.DataFrame) -> pl.Series:
    """Take the `old` rows of `runs` off their nodes, and put the `new` ones on. Return the ids of their neighbours."""
    gone = around(conn, old.filter("final", HAS_NODE_FIGURE)).filter(col("segment").is_in(old["id"].implode()))
    key = stays.primary_key.columns.keys()
    bulk.delete_rows(conn, stays, key, gone.select(key).rows())
    added = shared_figures.stays(segments(new.filter("final", HAS_NODE_FIGURE)), catalog)
    moved = pl.concat([gone, added])
    others = around(conn, moved.with_columns(nodes="node"))
    bulk.insert(conn, stays, added.with_columns(length=col("end") - col("since")))
    return others["segment"].filter(shared_figures.weight_beside(others, moved) > 0)


def without_stays(catalog: Catalog, rows: pl.DataFrame, stored: pl.DataFrame) -> set[int]:
    """Return the ids of the rows that share a figure, but have none of the `stored` stays, as they are from before."""
    lacking = rows.filter("final", HAS_NODE_FIGURE, ~col("id").is_in(stored["segment"].implode()))
    return set(shared_figures.stays(segments(lacking), catalog)["segment"])


def around(conn: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    """The stored stays on these rows' nodes, from the first row's start to the last one's end."""
    found, s = [pl.DataFrame(schema=STAY)], stays.c
    if len(rows) and (longest := conn.scalar(select(func.max(s.length)))) is not None:
        for (cluster,), theirs in rows.partition_by("cluster", as_dict=True).items():
            first, last = theirs.select(pl.min("since"), pl.max("end")).row(0)
            on_nodes = bulk.among(conn, s.node, {node for nodes in theirs["nodes"].unique() for node in expand(nodes)})
            during = s.end.between(first, last + longest) & (s.since <= last)
            query = select(*s[tuple(STAY)]).where(s.cluster == cluster, on_nodes, during)
            found.append(bulk.load(conn, query, about=len(theirs)))
    return pl.concat(found)
