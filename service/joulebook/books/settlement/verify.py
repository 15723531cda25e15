"""Checking the books against the facts, from the meters to the balances."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection, Table, exists, func, select, tuple_
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.queues.tables import stale_hours, stale_runs, stuck_runs
from joulebook.books.facts.readings import codec
from joulebook.books.facts.readings.profiles import profiles_of, stored_profiles
from joulebook.books.facts.readings.tables import ENERGIES, FRESH, batches, cluster_hours, hours
from joulebook.books.facts.runs.ids import run_id
from joulebook.books.facts.runs.segments import whole_runs
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import entries_of_runs, run_entries
from joulebook.books.ledger.tables import entries
from joulebook.books.ledger.verify import validate_balances, validate_reports
from joulebook.books.settlement.attribute import work_out
from joulebook.books.settlement.charge import RUNS_AT_ONCE, in_portions
from joulebook.books.settlement.hours import HOURS_AT_ONCE, on_runs, summary
from joulebook.books.settlement.post import owed
from joulebook.core.accounting import tariffs
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.ledger import differences, standing, unequal
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support import clock

MAX_PROBLEMS = 100
col = pl.col


class Verdict(TypedDict):
    """`pending` counts the batches, hours and runs that wait for settlement and were passed over."""

    ok: bool
    node_hours: int
    runs: int
    entries: int
    pending: int
    problems: list[str]


def verify(db: Database, caller: Caller) -> Verdict:
    caller.require_sites(None)
    with db.read() as conn:

        def count(table: Table, *where: Any) -> int:
            return conn.scalar(select(func.count()).select_from(table).where(*where)) or 0

        catalog = load_catalog(conn)
        checks = (
            _check_hours(conn, catalog),
            _check_stuck(conn),
            _check_runs(conn, catalog),
            _check_clusters(conn),
            validate_reports(conn),
            validate_balances(conn),
        )
        problems = [problem for check in checks for problem in islice(check, MAX_PROBLEMS)]
        return Verdict(
            ok=not problems,
            node_hours=count(hours),
            runs=count(runs, runs.c.final, runs.c.id == runs.c.run),
            entries=count(entries),
            pending=count(batches, FRESH) + count(stale_hours) + count(stale_runs),
            problems=problems,
        )


def _check_hours(conn: Connection, catalog: Catalog) -> Iterator[str]:
    """Every joule is in one place, and the readings put it there again."""
    key = tuple_(*hours.primary_key)
    settled = select(hours).where(~exists().where(tuple_(*stale_hours.primary_key) == key)).order_by(*hours.primary_key)
    rows = conn.execute(settled.limit(HOURS_AT_ONCE)).all()
    while rows:
        for row, (at, hour) in zip(rows, work_out(conn, catalog, [(c, n, h) for c, n, h, *_ in rows]), strict=True):
            where = f"node {row.node} of {row.cluster}, hour {clock.iso(row.hour)}"
            parts = {segment: codec.unpack(data)[0] for segment, data in stored_profiles(conn, at).items()}
            if hour.problem:
                yield f"{where}: its readings are set aside, and its runs estimated: {hour.problem}"
            elif row.runs_mj + row.unmatched_mj + row.site_mj != hour.meter or row.site_mj < 0:
                yield f"{where}: runs + site + unmatched is not the {hour.meter} mJ that the meters read"
            elif hour.thinned:
                if row.runs_mj != on_runs(parts):
                    yield f"{where}: its runs' parts do not add up to what the books say"
            elif (
                summary(hour) != row[3:]
                or parts.keys() != hour.profiles.keys()
                or not all(np.array_equal(table, hour.profiles[segment]) for segment, table in parts.items())
            ):
                yield f"{where}: the readings are attributed otherwise than the books say"
        rows = conn.execute(settled.where(key > tuple_(*rows[-1][:3])).limit(HOURS_AT_ONCE)).all()


def _check_stuck(conn: Connection) -> Iterator[str]:
    query = select(runs, stuck_runs.c.problem).join(stuck_runs, stuck_runs.c.segment == runs.c.id)
    rows = bulk.load(conn, query.where(runs.c.id == runs.c.run).order_by(runs.c.id).limit(MAX_PROBLEMS))
    for name, problem in rows.select(run_id(), "problem").iter_rows():
        yield f"run {name}: it cannot be priced, so its charge is missing or out of date: {problem}"


def _check_runs(conn: Connection, catalog: Catalog) -> Iterator[str]:
    """Each finished run's entries add up to what its facts cost, and follow from the inputs that they keep."""
    waiting = set(conn.scalars(select(runs.c.run).join(stale_runs, stale_runs.c.segment == runs.c.id)))
    finished = select(runs.c.id).where(runs.c.final, runs.c.id == runs.c.run).order_by(runs.c.id).limit(RUNS_AT_ONCE)
    ids = conn.scalars(finished).all()
    while ids:
        for rows in in_portions(conn, whole_runs(conn, set(ids) - waiting)):
            books = entries_of_runs(conn, rows["run"])
            wrong = differences(owed(conn, catalog, rows, profiles_of(conn, rows["id"].to_list())), books)
            names = rows.filter(col("id") == col("run")).select("run", name=run_id())
            for found, problem in (
                (wrong, "its entries do not add up to what its record, readings and intensities cost"),
                (
                    _miscalculated(standing(books), catalog),
                    "its charge does not follow from its entries' inputs",
                ),
            ):
                yield from (f"run {name}: {problem}" for name in names.join(found, on="run", how="semi")["name"])
        ids = conn.scalars(finished.where(runs.c.id > ids[-1])).all()
    e = run_entries.c
    orphans = select(run_entries).where(~exists().where(runs.c.id == e.run, runs.c.final)).order_by(e.id)
    for run in standing(bulk.load(conn, orphans))["run"].unique():
        yield f"a charge belongs to no finished run (number {run})"


def _miscalculated(accounts: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    wrong = [accounts.clear()]
    for (site, version, index), rows in accounts.partition_by("site_id", "tariffs_id", "tariff", as_dict=True).items():
        wrong.append(
            rows.filter(
                col("amount") - col("adjusted")
                != tariffs.charge(catalog.tariff(version, index), catalog.site[site].spec)
            )
        )
    return pl.concat(wrong)


def _check_clusters(conn: Connection) -> Iterator[str]:
    h = hours.c
    by_hour = select(h.cluster, h.hour, *(bulk.total(h[name]) for name in ENERGIES)).group_by(h.cluster, h.hour)
    wrong = unequal(bulk.load(conn, by_hour), bulk.load(conn, select(cluster_hours)), ENERGIES)
    for cluster in wrong["cluster"].unique():
        yield f"the meters' total of cluster {cluster} is not the sum of its nodes'"
