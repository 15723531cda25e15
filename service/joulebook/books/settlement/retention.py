"""Old readings: compacted into blocks, which loses nothing, and thinned once their site's retention period is over."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, Table, exists, select

from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid.series import odd_edges
from joulebook.books.facts.queues.tables import placements, stale_hours
from joulebook.books.facts.readings import blocks, store
from joulebook.books.facts.readings.tables import batches, hours, periods
from joulebook.core.accounting.attribution import SLOT
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.chains import Chain, link, thin, turning_points
from joulebook.core.accounting.sharpening import sharpened
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.db import bulk
from joulebook.db.chores import Chore, PlannedWrite, Rows
from joulebook.support import clock
from joulebook.support.errors import Conflict

log = logging.getLogger(__name__)

PERIODS_AT_ONCE = 40
# By then its hours have been attributed, and nearly all of its runs' records have come.
COMPACT_AFTER = HOUR
# Thirty times what a node with 64 jobs sends at 10 s. A period with more stays as it is.
MAX_VALUES = 10_000_000
BATCHES_AT_ONCE = 24  # are unpacked before their values are counted


class Period(NamedTuple):
    cluster: str
    node: str
    end: int


def tidying(catalog: Catalog, most: int = PERIODS_AT_ONCE) -> list[Chore]:
    """The chores of putting past periods' loose batches into their blocks, and of thinning the blocks that are old.

    A block is thinned only once its hours have been attributed.
    """
    p, now = periods.c, clock.now()
    loose, compacted = (select(p.cluster, p.node, p.end).filter_by(loose=is_loose) for is_loose in (True, False))
    past = loose.where(p.cluster.in_(catalog.clusters), p.end < now - COMPACT_AFTER)
    chores = [Chore("periods", past, most, partial(_rewrite, past, lambda _, chains: chains, done=False))]
    unsettled = exists().where(*_on_node(stale_hours, p.cluster, p.node), stale_hours.c.hour < p.end)
    for cluster in catalog.clusters:
        if (days := _days_kept(catalog, cluster)) is not None:
            old = compacted.where(p.cluster == cluster, p.end < now - days * DAY, ~unsettled)
            chores.append(Chore("periods", old, most, partial(_thin_out, old, days)))
    return chores


def _days_kept(catalog: Catalog, cluster: str) -> float | None:
    days = [catalog.at(clock.now()).sites[site].spec.keep_readings_days for site in catalog.sites_of(cluster)]
    return None if None in days else max(filter(None, days))


def _thin_out(old: Select[str, str, int], days: float, conn: Connection, portion: Rows) -> PlannedWrite:
    catalog = load_catalog(conn)
    if _days_kept(catalog, portion[0].cluster) != days:
        raise Conflict("keep_readings_days changed while old readings were being thinned; try again")
    return _rewrite(old, partial(_thinned, conn, catalog), conn, portion, done=True)


def _on_node(table: Table, cluster: Any, node: Any) -> list[ColumnElement[bool]]:
    return [table.c.cluster == cluster, table.c.node == node]


def _rewrite(
    waiting: Select[str, str, int],
    alter: Callable[[Period, list[Chain]], list[Chain]],
    conn: Connection,
    portion: Rows,
    done: bool,
) -> PlannedWrite:
    """Replace the rows of each period with one block.

    If `done`, also drop the period from those that await more work.
    """
    keys = [Period(*row) for row in portion if conn.execute(waiting.filter_by(**row._asdict())).first()]
    old, new = [], []
    for key in keys:
        rows = store.of_period(conn, *key)
        try:
            chains = alter(key, chains) if (chains := _read(rows)) else []
        except (blocks.Damaged, OverflowError) as error:
            log.warning(
                "node %s of %s: the period to %s stays as it is: %s", key.node, key.cluster, clock.iso(key.end), error
            )
            continue
        if chains:
            data = blocks.encode(chains)
            span = min(chain.start for chain in chains), max(chain.end for chain in chains)
            old += [row.id for row in rows]
            new.append(store.Row(key.cluster, key.node, *span, store.digest_of(data), data, fresh=False))

    def write(conn: Connection) -> None:
        conn.execute(batches.delete().where(bulk.among(conn, batches.c.id, old)))
        bulk.insert_rows(conn, batches, store.Row._fields, new)
        bulk.delete_rows(conn, periods, Period._fields, keys)
        if not done:
            bulk.insert_rows(conn, periods, [*Period._fields, "loose"], [(*key, False) for key in keys])

    return PlannedWrite(write)


def _read(rows: Any) -> list[Chain]:
    chains, size = [], 0
    for first in range(0, len(rows), BATCHES_AT_ONCE):
        chains += (found := blocks.decode([(row.data, row.digest) for row in rows[first : first + BATCHES_AT_ONCE]]))
        if (size := size + sum(chain.batch.values.size for chain in found)) > MAX_VALUES:
            raise OverflowError("it has too many readings")
    return link(chains)


def _thinned(conn: Connection, catalog: Catalog, key: Period, chains: list[Chain]) -> list[Chain]:
    """Keep the readings only at the times where attribution cuts, so that every slot and every run keeps its energy."""
    cluster, node, h, p = key.cluster, key.node, hours.c, placements.c
    start, end = min(chain.start for chain in chains), max(chain.end for chain in chains)
    doubted = select(h.hour).where(*_on_node(hours, cluster, node), h.hour.between(start - HOUR, end))
    if conn.execute(doubted.where(h.set_aside.is_not(None) | h.problem.is_not(None)).limit(1)).first():
        return chains  # readings that were not believed stay, as evidence
    placed = select(p.since, p.end).where(*_on_node(placements, cluster, node), p.end >= start, p.since <= end)
    run_edges = np.array([time for row in conn.execute(placed) for time in row], np.int64)
    marks = [
        np.arange(start // SLOT * SLOT, end, SLOT),
        np.array(catalog.changes),
        run_edges,
        odd_edges(conn, catalog.zones_of(cluster), start, end),
        *(turning_points(chain) for chain in store.load(conn, cluster, node, start, end)),
    ]
    kept = np.unique(np.concatenate(marks))
    return [thin(sharpened(chain, run_edges), kept) for chain in chains]
