"""How far a cluster's stored jobs reach, so that whoever follows its log knows where to go on."""

from pydantic import BaseModel, Field
from sqlalchemy import select
from typing_extensions import TypedDict

from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.tables import runs
from joulebook.core.accounting.units import FOREVER
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.fields import Text


class PositionRequest(BaseModel, extra="forbid"):
    cluster: Text | None = Field(None, description="By default, the token's")


class Position(TypedDict):
    """`running` has the raw job id and the start of each run that has not ended."""

    cluster: str
    last_end: str | None
    running: dict[str, str]


@operation("scheduler")
def position(db: Database, caller: Caller, request: PositionRequest) -> Position:
    """Say when the cluster's newest run ended, and which runs are stored as running."""
    with db.read() as conn:
        cluster = caller.cluster_to_write(request.cluster, load_catalog(conn))
        ours = runs.c.cluster == cluster
        end = conn.scalar(select(runs.c.end).where(ours, runs.c.end < FOREVER).order_by(runs.c.end.desc()).limit(1))
        running = conn.execute(select(runs.c.job, runs.c.began).where(ours, runs.c.end == FOREVER)).all()
    return Position(
        cluster=cluster,
        last_end=None if end is None else clock.iso(end),
        running={job: clock.iso(began) for job, began in running},
    )
