"""Finished runs, priced again on the other machines and at later hours."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from sqlalchemy import Connection, Select, select

from joulebook.books.access.caller import Caller
from joulebook.books.facts.grid.series import supplies
from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting import tariffs
from joulebook.core.accounting.catalog import Catalog, Version
from joulebook.core.accounting.sourced import Supply
from joulebook.core.accounting.specs import Machine, Tariff
from joulebook.core.accounting.units import DAY, HOUR, J_PER_UWH, SECOND, UG_PER_G, Columns, Floats, Ints
from joulebook.core.planning import plans, prediction_ratios
from joulebook.core.planning.prediction import Ratios
from joulebook.core.planning.prediction_history import History
from joulebook.db import bulk
from joulebook.db.memo import Memo
from joulebook.features.quotes import asker, history
from joulebook.features.quotes.estimates import Estimator
from joulebook.features.quotes.hours import best_start
from joulebook.features.quotes.job import Job
from joulebook.features.quotes.places import Place, everywhere, place_on, wrong_gpus
from joulebook.support import clock

DELAYS = np.arange(25) * HOUR
# Where a run's time and load on a machine come from. `run`: it really ran there. `user` or `others`: the ratio
# between the two machines, from this user's runs or from other people's. `model`: it is assumed to be as fast.
Evidence = Literal["run", "user", "others", "model"]
SCHEMA = {
    **dict.fromkeys(["id", "start"], pl.Int64),
    **dict.fromkeys(["kind", "machine", "unit", "basis", "flags"], pl.String),
    **dict.fromkeys(["time_s", "energy_j", "carbon_g", "charge"], pl.Float64),
}


@dataclass(frozen=True)
class _Case:
    """One run in one place."""

    id: int
    start: int
    place: Place
    qos: str
    time_s: float
    load: float
    basis: Evidence


def alternatives(
    conn: Connection, memo: Memo, catalog: Catalog, caller: Caller, chosen: Select[*tuple[Any, ...]], person_id: int
) -> pl.DataFrame:
    """Price the `chosen` runs of one person, which are a selection from `history.RUNS`. Return rows of `SCHEMA`.

    `kind` is `here` (as it ran), `machine` (on another machine) or `hour` (at a better start). All three spread a run's
    energy evenly over its time, so that only the choice makes them differ. Resized and uncharged runs get no rows.
    """
    now, rows = clock.now(), conn.execute(history.charged(chosen)).all()
    if not rows:
        return pl.DataFrame(schema=SCHEMA)
    past, ids = history.history_of(rows, catalog, now), [row.id for row in rows]
    asked = (runs.c[name] for name in ("began", "project_id", "partition", "qos", "memory_gb", "exclusive"))
    gpus = runs.c.gpus, runs.c.cards, runs.c.gpu_types
    query = select(runs.c.id, runs.c.node_count, *asked, *gpus).where(bulk.among(conn, runs.c.id, ids))
    facts = {row.id: row for row in conn.execute(query)}
    estimators = {
        id_: Estimator(conn, memo, catalog, person_id, id_, now) for id_ in {f.project_id for f in facts.values()}
    }
    # A manager may not see what the person ran for other projects, even as a ratio.
    seen = caller.is_admin or caller.person_id == person_id
    own = next(iter(estimators.values())).own if seen else past[:0]
    ratios: dict[Evidence, Ratios] = {
        "user": prediction_ratios.ratios(own, crowd=1),
        "others": history.ratios(conn, memo, catalog, now),
    }
    groups: dict[tuple[Version[Machine], int, int], tuple[Tariff, list[_Case]]] = {}
    clusters, known = asker.clusters(caller, catalog, None, now), dict[Any, list[Place]]()
    for k in np.flatnonzero(past.load > 0).tolist():
        run = facts[ids[k]]
        setup, in_force = catalog.at(run.began), {}
        for case in _cases(catalog, clusters, past, k, run, ratios, known):
            site = case.place.machine.spec.site
            if site not in in_force:
                in_force[site] = estimators[run.project_id].tariff(site, run.began)
            key = case.place.machine, setup.sites[site].id, id(in_force[site])
            groups.setdefault(key, (in_force[site], []))[1].append(case)
    first, last = min(f.began for f in facts.values()), max(f.began for f in facts.values())
    longest = max((case.time_s for _, cases in groups.values() for case in cases), default=0)
    supply = supplies(conn, catalog, first, last + DAY + round(longest * SECOND))
    priced = (
        row
        for (machine, site_id, _), (tariff, cases) in groups.items()
        for row in _priced(catalog, machine, site_id, tariff, supply[site_id], cases, now)
    )
    return pl.DataFrame(list(priced), SCHEMA, orient="row")


def _cases(
    catalog: Catalog,
    clusters: list[str],
    past: History,
    k: int,
    run: Any,
    ratios: dict[Evidence, Ratios],
    known: dict[Any, list[Place]],
) -> Iterator[_Case]:
    """Yield the run at position `k` of `past` on each machine that fits. `known` keeps the places of each shape."""
    setup, origin = catalog.at(run.began), str(past.machine[k])
    cores, cards, time_s, load = (column[k].item() for column in (past.cores, past.gpus, past.elapsed_s, past.load))
    if (home := setup.machines.get(origin)) is None:
        return
    gpus, types = math.ceil(run.gpus or 0), (run.gpu_types or "").lower()
    shape = setup, origin, cores, gpus, types, cards, run.memory_gb, bool(run.exclusive), run.partition, run.node_count
    if shape not in known:
        asks = {"cores": math.ceil(cores), "gpus": gpus, "gpu_types": types, "memory_gb": run.memory_gb}
        job = Job.model_construct(None, **asks, exclusive=bool(run.exclusive))
        as_run = job.model_copy(update={"partition": run.partition, "nodes": run.node_count})
        here = place_on(home, [home], as_run, True, True)
        if not types and run.cards != run.gpus:  # they were parts of cards, and nothing says which machines have such
            known[shape] = [replace(here, cards=cards)]
        else:
            others = (p for p in everywhere(setup, clusters, job) if p.machine is not home)
            known[shape] = [here, *(p for p in others if not wrong_gpus(p.machine.spec, as_run, setup))]
    for place in known[shape]:
        pair = origin, place.machine.name
        basis: Evidence = "run" if place.machine is home else next((b for b in ratios if pair in ratios[b]), "model")
        slower, heavier, _ = ratios[basis][pair] if basis in ratios else (0, 0, 0)
        carried = time_s * math.exp(slower), load * math.exp(heavier)
        if basis == "run" or carried[0] <= (place.machine.spec.max_time_limit_s or math.inf):
            yield _Case(run.id, run.began, place, run.qos, *carried, basis)


def _priced(
    catalog: Catalog,
    machine: Version[Machine],
    site_id: int,
    tariff: Tariff,
    supply: Supply,
    cases: list[_Case],
    now: int,
) -> Iterator[tuple[Any, ...]]:
    """Yield a row for each case, and another for each run that had a better start on this, its own machine."""
    site, model = catalog.site[site_id].spec, catalog.model(machine, catalog.latest_fit)
    unit = tariffs.unit_of(tariff, site)
    given = [
        (c.start, c.time_s * SECOND, c.place.nodes, c.place.cores, c.place.cards, c.place.memory_gb) for c in cases
    ]
    start, elapsed, nodes, cores, cards, memory_gb = np.array(given).T
    gpu_ms = np.array([case.place.gpus for case in cases]) * elapsed
    loads = np.array([case.load for case in cases])
    factors = np.array([tariffs.factor(tariff, case.qos, case.place.partitions[0]) for case in cases])

    def price(rows: Ints, delays: Ints) -> tuple[Columns, Floats]:
        held = nodes[rows], cores[rows], cards[rows], memory_gb[rows]
        planned = plans.Plans(start[rows] + delays, elapsed[rows], *held, load=loads[rows])
        measures = plans.measure(planned, machine.spec, model, site, supply) | {"gpu_ms": gpu_ms[rows]}
        return measures, plans.planned_charge(measures, tariff, site, factors[rows])

    def shown(rows: Ints, delays: Ints) -> Iterator[tuple[Any, ...]]:
        measures, charges = price(rows, delays)
        energy, carbon = (figure(measures.__getitem__) for figure in (tariffs.energy, tariffs.carbon))
        figures = np.array([energy * J_PER_UWH, carbon / UG_PER_G, charges / tariffs.scale_of(unit)]).T.tolist()
        for row, delay, values in zip(rows, delays.tolist(), figures, strict=True):
            c = cases[row]
            kind = "hour" if delay else "here" if c.basis == "run" else "machine"
            yield c.id, c.start + delay, kind, machine.name, unit, c.basis, c.place.flags, c.time_s, *values

    yield from shown(np.arange(len(cases)), np.zeros(len(cases), np.int64))
    if len(here := np.flatnonzero([case.basis == "run" for case in cases])):
        measures, charges = price(here.repeat(len(DELAYS)), np.tile(DELAYS, len(here)))
        ended = (start + elapsed)[here, None] + DELAYS <= now
        by_delay = {name: values.reshape(ended.shape) for name, values in measures.items()}
        delays = DELAYS[best_start(by_delay, charges.reshape(ended.shape), tariff, ended)]
        yield from shown(here[delays > 0], delays[delays > 0])
