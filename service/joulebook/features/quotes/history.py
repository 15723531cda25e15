"""The runs that predictions rest on."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from sqlalchemy import Connection, Select, bindparam, func, literal_column, select

from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.tables import runs
from joulebook.books.ledger.entries import run_entries
from joulebook.books.ledger.tables import daily, entries
from joulebook.core.accounting import tariffs
from joulebook.core.accounting.catalog import Catalog
from joulebook.core.accounting.states import RAN_ITS_COURSE
from joulebook.core.accounting.units import DAY, HOUR, J_PER_UWH, SECOND, ratio
from joulebook.core.planning import prediction_ratios
from joulebook.core.planning.plans import model_w
from joulebook.core.planning.prediction import Ratios
from joulebook.core.planning.prediction_history import DEPTH, History
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.features.quotes.memo import remembered
from joulebook.support import clock

FINISHED = (*RAN_ITS_COURSE, "")
# Ratios between machines come from so many people, who ran on several within so many days.
PEOPLE, DAYS = 100, 180
LONG, MAX_KEPT = 100, 1000  # runs in a history that is kept, and such histories
SMALL_LEDGER = 1000  # entries, up to which each new one renews the ratios

_READ = "id person_id name cores gpus time_limit_s elapsed state since began end".split()  # noqa: SIM905
_LAST_ENTRY = select(func.max(entries.c.id))
RUNS = select(*(runs.c[name] for name in _READ))


@cache
def _latest(party: str) -> Select[*tuple[Any, ...]]:
    """The limit comes before any filter that the index lacks, so the work is bounded."""
    ended = RUNS.where(runs.c[party] == bindparam("party"), runs.c.end <= bindparam("now"))
    return charged(ended.order_by(runs.c.end.desc()).limit(DEPTH))


def charged(chosen: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    """For a selection from `RUNS`: those that were charged, with the columns that `history_of` takes."""
    run, e = chosen.subquery("run").c, run_entries.c
    facts = [run.person_id, run.name, run.cores, run.gpus, run.time_limit_s, run.elapsed, run.state]
    energy = func.sum(tariffs.energy(e.__getitem__))
    shares = (func.max(e[f"{part}_share"]) for part in ("cpu", "memory", "gpu"))
    return (
        select(e.machine, *facts, energy, *shares, run.id)
        .where(e.run == run.id, run.since == run.began, run.elapsed > 0)
        .group_by(run.end, run.id, e.machine, *facts)
        .having(func.sum(e.runs) > 0, energy > 0)
        .order_by(run.end.desc(), run.id.desc())
    )


def latest(conn: Connection, catalog: Catalog, party: str, ids: Sequence[int | None], now: int) -> History:
    """The last runs that were charged to each of these values of `person_id` or `project_id`."""
    rows: list[Any] = []
    for id_ in filter(None, ids):
        with conn.execute(_latest(party), {"party": id_, "now": now}) as result:
            rows += result.cursor.fetchall()
    found = history_of(rows, catalog, now)
    return found[found.load > 0]


def recent(conn: Connection, catalog: Catalog, party: str, id_: int | None, now: int) -> History:
    """`latest`, but a long history serves until the minute ends: it is slow to read, and the busy submit in bursts."""
    version = now // (60 * SECOND), catalog.latest_fit, len(catalog.machines)
    kept: dict[tuple[str, int | None], History] = remembered(conn, "histories", version, dict)
    if (found := kept.get((party, id_))) is None:
        found = latest(conn, catalog, party, [id_], now)
        if len(found) >= LONG and len(kept) < MAX_KEPT:
            kept[party, id_] = found
    return found


def history_of(rows: Sequence[Any], catalog: Catalog, now: int) -> History:
    """A run's load is 0 if its machine is not defined."""
    machine, person, name, cores, gpus, limit, elapsed, state, *measured, _ = list(zip(*rows, strict=True)) or [()] * 13
    machines, seconds = np.array(machine, str), np.array(elapsed, float) / SECOND
    energy, cpu, memory, gpu = np.array(measured, float)
    watts, defined = np.zeros(len(rows)), catalog.at(now).machines
    for each in defined.keys() & set(machine):
        on, model = machines == each, catalog.model(defined[each], catalog.latest_fit)
        watts[on] = model_w(model, {"cpu": cpu[on], "memory": memory[on], "gpu": gpu[on]})
    return History(
        np.array(person, np.int64),
        machines,
        np.array([text or "" for text in name], str),
        np.array(cores, float),
        np.array([count or 0 for count in gpus], float),
        np.array(limit, float),
        seconds,
        ratio(energy * J_PER_UWH, watts * seconds),
        np.array([text in FINISHED for text in state], bool),
    )


def ratios(conn: Connection, catalog: Catalog, now: int) -> Ratios:
    """Worked out once an hour."""
    if len(catalog.at(now).machines) < 2:
        return {}

    def work_out() -> Ratios:
        d = daily.c
        last = conn.scalar(select(func.max(d.day))) or 0
        person = (d.person_id + literal_column("0")).label("mover")  # or SQLite walks all years by that index
        movers = select(person).where(d.day > min(last, now // DAY) - DAYS, d.runs > 0).group_by(person)
        movers = movers.having(func.min(d.machine) != func.max(d.machine))
        ids = bulk.load(conn, movers.order_by(func.max(d.day).desc(), person).limit(PEOPLE))["mover"]
        return prediction_ratios.ratios(latest(conn, catalog, "person_id", ids.to_list(), now))

    posted = conn.scalar(_LAST_ENTRY) or 0
    version = now // HOUR, posted if posted < SMALL_LEDGER else posted.bit_length()
    return remembered(conn, ("ratios", now // HOUR % 2), (version, catalog.latest_fit, len(catalog.machines)), work_out)


def prepare(db: Database) -> None:
    """For a worker: work out the ratios of this hour, and at its end of the next, so that no request waits."""
    with db.read() as conn:
        catalog = load_catalog(conn, allow_empty=True)
        for ahead in (0, HOUR // 12):
            ratios(conn, catalog, clock.now() + ahead)
