"""Learning each machine's floor from its own readings, and storing it as a dated definition.

The first floor comes from the machine's first hours, in whatever order their readings arrive, and holds for those
hours too. A later one comes from the latest hours, and holds only from when it is learned.
"""

from collections.abc import Mapping
from typing import NamedTuple, get_args

import numpy as np
import polars as pl
from sqlalchemy import Connection, select

from joulebook.books.access.causes import SERVICE, Cause
from joulebook.books.catalog.store import add_definition, load_catalog
from joulebook.books.facts.queues.hours import queue_hours
from joulebook.books.facts.readings import codec
from joulebook.books.facts.readings.profiles import KEY, Key
from joulebook.books.facts.readings.tables import hours
from joulebook.books.settlement.attribute import Hour
from joulebook.books.settlement.tables import hourly_loads
from joulebook.core.accounting import floors
from joulebook.core.accounting.catalog import Catalog, Version
from joulebook.core.accounting.floors import Floor, Loads, Meter
from joulebook.core.accounting.ledger import EDITION
from joulebook.core.accounting.specs import Machine
from joulebook.core.accounting.units import DAY, HOUR, whole
from joulebook.db import bulk
from joulebook.db.database import PlannedWrite
from joulebook.support import clock

col = pl.col
# So many node-hours with a light load are kept from each end of a machine's history, and so many without one.
FIRST_HOURS, LATEST_HOURS = 48, 200
REACHES_BACK = 7 * DAY  # a first floor also holds for so long before the first hour with a light load
STANDS_FOR = 30 * DAY  # a first floor is revised for so long, and any floor then stands for at least so long
WORTH_A_CHANGE = 0.1
LEARNED = "(learned)"  # as a definition's author

_ROW = hourly_loads.primary_key.columns.keys()
_ALL = select(hourly_loads).order_by(hourly_loads.c.hour, hourly_loads.c.node)

_ALIKE = ["machine", "cores", "meter", "light"]


class _NewFloor(NamedTuple):
    machine: Version[Machine]
    since: int
    floor: Floor


def gather(conn: Connection, worked: Mapping[Key, Hour]) -> None:
    """Store the loads of node-hours that have just been attributed."""
    rows = [
        (*key, machine.id, meter, loads.is_light(), True, codec.pack(whole(np.array(loads))))
        for key, hour in worked.items()
        for (machine, meter), loads in hour.loads.items()
    ]
    bulk.delete_rows(conn, hourly_loads, KEY, worked)
    bulk.insert_rows(conn, hourly_loads, [*_ROW, "light", "fresh", "data"], rows)


def learn(conn: Connection) -> PlannedWrite | None:
    """Look at the machines that have fresh loads. If a floor changes, the hours that it holds for are queued."""
    if conn.scalar(select(hourly_loads.c.hour).where(hourly_loads.c.fresh).limit(1)) is None:
        return None
    catalog, now = load_catalog(conn), clock.now()
    shapes = [(v.id, v.name, v.spec.cores) for v in catalog.machines]
    machines = pl.DataFrame(shapes, ["machine_id", "machine", "cores"], orient="row")
    rows = bulk.load(conn, _ALL).join(machines, on="machine_id", maintain_order="left")
    place, alike = pl.int_range(pl.len()).over(_ALIKE), pl.len().over(_ALIKE)
    rows = rows.with_columns(first=place < FIRST_HOURS, latest=alike - place <= LATEST_HOURS)
    touched = rows.filter(col("fresh").any().over("machine", "cores")).partition_by("machine", "cores")
    found = [new for theirs in touched if (new := _new_floor(catalog, theirs, now))]

    def write(conn: Connection) -> None:
        bulk.delete_rows(conn, hourly_loads, _ROW, rows.filter(~col("first"), ~col("latest")).select(_ROW).rows())
        conn.execute(hourly_loads.update().where(hourly_loads.c.fresh).values(fresh=False))
        for machine, since, floor in found:
            add_definition(conn, "floor", machine.name, since, floor, by=LEARNED, at=now)
            # Hours from an earlier edition of the rules change only with `apply --from`.
            h = hours.c
            theirs = (h.cluster == machine.spec.cluster) & (h.hour >= since) & (h.edition == EDITION)
            queue_hours(conn, theirs, cause=Cause("a floor that was learned from new readings", SERVICE))

    return PlannedWrite(write, more=bool(found))


def _new_floor(catalog: Catalog, rows: pl.DataFrame, now: int) -> _NewFloor | None:
    """Return the floor to store for the machine of these rows, unless its present one should stand."""
    machine = catalog.machine[int(rows["machine_id"][-1])]
    known = [v.spec for v in catalog.floors if (v.name, v.spec.cores) == (machine.name, machine.spec.cores)]
    present = known[-1] if known else Floor(learned_at=now, cores=machine.spec.cores)
    if not known or now - known[0].learned_at < STANDS_FOR:
        if not (used := rows.filter("first"))["fresh"].any():
            return None
        first_light_hour = used["hour"][used["light"].arg_max() or 0]
        since, least_change = first_light_hour - REACHES_BACK, 0.0
    elif now - present.learned_at >= STANDS_FOR:
        used, since, least_change = rows.filter("latest"), (now // HOUR + 1) * HOUR, WORTH_A_CHANGE
    else:
        return None
    changes: dict[str, float] = {}
    for meter in get_args(Meter):
        watts = floors.learn([Loads(*codec.unpack(data)[0] * 1.0) for data in used.filter(meter=meter)["data"]])
        before = getattr(present, f"{meter}_w")
        if watts is not None and (before is None or abs(watts - before) > least_change * before):
            changes[f"{meter}_w"] = watts
    return _NewFloor(machine, since, present.model_copy(update={**changes, "learned_at": now})) if changes else None
