"""The changes that would have saved a person most, priced from their own latest runs."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import polars as pl
from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.grid.series import supplies
from joulebook.books.facts.readings import store as readings
from joulebook.books.facts.runs.ids import run_id
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import entries_of_runs
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.hostlists import expand
from joulebook.core.accounting.ledger import standing
from joulebook.core.accounting.states import WASTED
from joulebook.core.accounting.tariffs import scale_of
from joulebook.core.accounting.units import DAY, HOUR
from joulebook.core.planning import waste
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.features.quotes import asker
from joulebook.features.quotes.savings import DAYS, Saving, SavingsRequest, savings
from joulebook.support import clock

col = pl.col
Kind = waste.Kind | Literal["failed", "another_machine", "another_hour"]
WORTH_SAYING = 0.001  # the smallest saving that is listed, as a fraction of what the runs cost
MEMORY_LOOKS = 4  # runs whose readings are searched for the memory that they used
_FACTS = "cluster job name nodes state began end elapsed cpu_s memory_gb".split()  # noqa: SIM905


class Suggestion(TypedDict):
    """`share` is of all the charges in `unit`. `example` is the run that wasted most; `move` is for another machine
    or hour. Each change is priced alone, so their savings overlap."""

    kind: Kind
    runs: int
    saved: float
    unit: str
    share: float
    example: str | None
    move: Saving | None


class Suggestions(TypedDict):
    runs: int
    changes: list[Suggestion]


@operation("user")
def changes(db: Database, caller: Caller, request: SavingsRequest) -> Suggestions:
    """What a person could change, largest saving first: idle GPUs, unused cores or memory, failures, machine, hour."""
    moves = savings(db, caller, request)
    with db.read() as conn:
        catalog = load_catalog(conn)
        theirs = runs.c.person_id == asker.person(conn, caller, catalog, request.user)
        query = select(runs.c.id.label("run"), *(runs.c[name] for name in _FACTS)).order_by(runs.c.end.desc())
        query = query.where(theirs, runs.c.end <= clock.now(), caller.sees_people(runs), runs.c.id == runs.c.run)
        latest = bulk.load(conn, query.limit(request.last)).filter(col("end") > col("end").max() - DAYS * DAY)
        books = standing(entries_of_runs(conn, latest["run"])).join(latest, on="run")
        # Leave out runs that were adjusted or that spanned machines: they say little about the person's choices.
        plain = books.filter(col("adjusted") == 0, col("run").is_unique())
        failed = plain.filter(col("state").is_in(WASTED)).with_columns(kind=pl.lit("failed"), saved=col("amount") * 1.0)
        wasted = pl.concat([failed, *_unused(conn, catalog, plain)], how="diagonal").filter(col("saved") > 0)
    totals = {unit: total / scale_of(unit) for unit, total in books.group_by("unit").agg(pl.sum("amount")).iter_rows()}

    def suggestion(
        kind: Kind, unit: str, count: int, saved: float, example: str | None, move: Saving | None
    ) -> Suggestion:
        share = saved / totals[unit] if totals.get(unit) else 0
        return Suggestion(kind=kind, runs=count, saved=saved, unit=unit, share=share, example=example, move=move)

    sums = wasted.sort("saved").group_by("kind", "unit").agg(pl.len(), pl.sum("saved"), example=run_id().last())
    found = [
        suggestion(row["kind"], row["unit"], row["len"], row["saved"] / scale_of(row["unit"]), row["example"], None)
        for row in sums.iter_rows(named=True)
    ]
    for kind in ("another_machine", "another_hour"):
        found += [suggestion(kind, m["unit"], m["runs"], m["charge_saved"], None, m) for m in moves[kind][:1]]
    found = [c for c in found if c["share"] >= WORTH_SAYING or c["move"]]
    return Suggestions(runs=books["run"].n_unique(), changes=sorted(found, key=lambda c: (-c["share"], c["kind"])))


def _unused(conn: Connection, catalog: Catalog, books: pl.DataFrame) -> Iterator[pl.DataFrame]:
    if books.is_empty():
        return
    supply = supplies(conn, catalog, *books.select(pl.min("began"), pl.max("end")).row(0))
    terms = "site_id", "machine_id", "fit_id", "tariffs_id", "tariff"
    for key, rows in _with_memory_used(conn, catalog, books).partition_by(terms, as_dict=True).items():
        site_id, machine_id, fit_id, *tariff_id = key
        machine, site, tariff = catalog.machine[machine_id], catalog.site[site_id].spec, catalog.tariff(*tariff_id)
        given = {column.name: column.to_numpy() for column in rows if column.dtype.is_numeric()}
        for kind, part in waste.unused(given, machine.spec).items():
            saved = waste.cost(part, given, machine.spec, catalog.model(machine, fit_id), site, supply[site_id], tariff)
            yield rows.with_columns(kind=pl.lit(kind), saved=saved)


def _with_memory_used(conn: Connection, catalog: Catalog, books: pl.DataFrame) -> pl.DataFrame:
    """Add `peak_gb`, the most memory in use, to the few kinds of job that held most memory.

    Only the readings have it, and they are slow to search. So the last hour of each kind's longest run stands for all.
    """
    paid = [v.id for v in catalog.machines if v.spec.memory_apart or v.spec.memory_embodied_kg]
    kind = ["machine_id", "name", "memory_gb"]
    metered = books.filter(col("machine_id").is_in(paid), col("metered_uwh") > 0, col("memory_gb") > 0)
    held = metered.with_columns(held=(col("memory_gb") * col("elapsed")).sum().over(kind))
    looks = held.sort("held", "elapsed", descending=True).unique(kind, keep="first", maintain_order=True)[:MEMORY_LOOKS]
    peaks = looks.select(kind).with_columns(
        peak_gb=pl.Series([_peak_gb(conn, r) for r in looks.to_dicts()], dtype=pl.Float64)
    )
    return books.join(peaks, on=kind, how="left", nulls_equal=True)


def _peak_gb(conn: Connection, run: dict[str, Any]) -> float:
    """Assume that every node used as much memory as the first, which often uses most."""
    nodes, peak = expand(run["nodes"]), 0
    start = max(run["began"], run["end"] - HOUR)
    for chain in readings.load(conn, run["cluster"], nodes[0], start, run["end"]) if nodes else ():
        for job in chain.batch.layout.jobs:
            if job.job == run["job"] and job.memory_row is not None:
                peak = max(peak, int(np.max(chain.batch.values[job.memory_row])))
    return peak / 1000 * len(nodes)
