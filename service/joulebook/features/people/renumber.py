"""Saying that a cluster's users all get new UIDs, so that none of them is taken for a newcomer."""

from pydantic import BaseModel

from joulebook.books.access import audit
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.access.tables import renumberings
from joulebook.books.catalog.store import load_catalog
from joulebook.books.intake.jobs import handovers
from joulebook.books.settlement.settle import settle
from joulebook.db.database import Database
from joulebook.features.people.person import Changed
from joulebook.support.fields import Day, Text


class RenumberRequest(BaseModel, extra="forbid"):
    """`on` is the day on which the UIDs changed, or will change."""

    cluster: Text
    on: Day


@operation()
def renumber(db: Database, caller: Caller, request: RenumberRequest) -> Changed:
    """Stop comparing UIDs from before a day with those from after it, and join the people who were parted by that."""
    with db.write() as conn:
        catalog = load_catalog(conn)
        cluster = caller.cluster_to_write(request.cluster, catalog)
        site = [version for version in catalog.sites if version.name in catalog.sites_of(cluster)][-1]
        day = {"since": site.spec.midnight(request.on), "until": site.spec.end_of(request.on)}
        audit.record(conn, caller, "person renumber", f"the UIDs of {cluster}, on {request.on}", site=site.name)
        conn.execute(renumberings.insert().values(cluster=cluster, **day))
        notes = handovers.reconsider(conn, caller, cluster)
    settle(db)
    return Changed(name=cluster, notes=notes)
