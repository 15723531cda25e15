"""A run's power over time, beside the grid's intensity."""

import math

import numpy as np
from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid.series import supplies
from joulebook.books.facts.readings.profiles import unpack_profile
from joulebook.books.facts.readings.tables import profiles
from joulebook.books.facts.runs.ids import Reference, find_run
from joulebook.books.facts.runs.segments import whole_runs
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import entries_of_runs
from joulebook.core.accounting.attribution import COVERED, METERED, MODELLED, PROFILE_ROWS, SLOT, START
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.ledger import standing
from joulebook.core.accounting.model import CPU, REST
from joulebook.core.accounting.units import MJ_PER_UWH, Floats, Ints, ratio, sum_by
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support import clock

MAX_STEPS = 288
MAX_NODE_HOURS = 1000


class Power(TypedDict):
    """Means between the instants of `t`, before PUE. They add up to the ledger's energy.

    `nodes_read` is how many nodes' readings shape them: a sample for a large run, and 0 if its power is only a mean.
    """

    t: list[str]
    cpu_w: list[float]
    memory_w: list[float]
    gpu_w: list[float]
    intensity_g_per_kwh: list[float]
    nodes: int
    nodes_read: int


@operation("user")
def power(db: Database, caller: Caller, reference: Reference) -> Power:
    """By component, in steps of five minutes or more. The lists are empty until the run is charged."""
    with db.read() as conn:
        run = conn.execute(select(runs).where(runs.c.id == find_run(conn, caller, reference)[0])).one()
        segments = whole_runs(conn, [run.id])
        books, nodes = standing(entries_of_runs(conn, segments["run"])), len(expand(run.nodes)) or 1
        if books.is_empty() or run.end == run.began:
            return Power(t=[], cpu_w=[], memory_w=[], gpu_w=[], intensity_g_per_kwh=[], nodes=nodes, nodes_read=0)
        step = SLOT * math.ceil((run.end - run.began) / SLOT / MAX_STEPS)
        edges = np.r_[run.began, np.arange(run.began // step * step + step, run.end, step), run.end]
        table, nodes_read = _slots(conn, segments["id"].to_list())
        grid = supplies(conn, load_catalog(conn), run.began, run.end)[books["site_id"][-1]].intensity.steps
    charged = np.array([books[f"{part}_uwh"].sum() for part in ("cpu", "memory", "gpu")]) * MJ_PER_UWH
    cpu, memory, gpu = _watts(table, edges, nodes, charged).round(3).tolist()
    return Power(
        t=[clock.iso(t) for t in edges.tolist()],
        cpu_w=cpu,
        memory_w=memory,
        gpu_w=gpu,
        intensity_g_per_kwh=grid.mean(edges[:-1], edges[1:]).round(3).tolist(),
        nodes=nodes,
        nodes_read=nodes_read,
    )


def _slots(conn: Connection, segments: list[int]) -> tuple[Ints, int]:
    """Load the run's profiles as one table, and count the nodes read. For a large run, read only a sample of nodes."""
    p = profiles.c
    theirs = bulk.among(conn, p.segment, segments)
    hours = dict(conn.execute(select(p.node, func.count()).where(theirs).group_by(p.node).order_by(p.node)).all())
    nodes = list(hours)[:: math.ceil(sum(hours.values()) / MAX_NODE_HOURS) or 1]
    stored = conn.scalars(select(p.data).where(theirs, bulk.among(conn, p.node, nodes)))
    return np.hstack([np.zeros((PROFILE_ROWS, 0), np.int64), *(unpack_profile(data) for data in stored)]), len(nodes)


def _watts(table: Ints, edges: Ints, nodes: int, charged: Floats) -> Floats:
    """Return each component's power in each step. Steps with no readings share the charged energy that is left over."""
    widths = np.diff(edges)
    step = (np.searchsorted(edges, table[START], "right") - 1).clip(0, len(widths) - 1)
    energy = table[METERED] + table[MODELLED][:REST]
    energy[CPU] += table[MODELLED][REST]
    covered, *drawn = (sum_by(step, row.astype(float), len(widths)) for row in (table[COVERED], *energy))
    watts, unread = ratio(np.array(drawn), covered) * nodes, covered == 0
    watts[:, unread] = ratio((charged - watts @ widths).clip(0), widths[unread].sum())[:, None]
    return watts * ratio(charged, watts @ widths)[:, None]
