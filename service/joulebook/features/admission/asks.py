"""What a job asks of its project."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from joulebook.books.access import parties
from joulebook.core.accounting.catalog import Catalog
from joulebook.features.quotes.job import Job
from joulebook.features.quotes.offers import Offer, offers
from joulebook.support.errors import NotFound
from joulebook.support.fields import Text


class OwnedJob(Job):
    user: Text
    project: Text


@dataclass(frozen=True)
class Ask:
    """A name that nothing else has used has no id: the scheduler asks before it checks for typos."""

    person_id: int | None
    project_id: int | None
    dearest: Offer  # of the machines on which it may land
    offers: list[Offer]

    def hold(self) -> dict[str, Any]:
        return {
            "person_id": self.person_id,
            "project_id": self.project_id,
            "unit": self.dearest.unit,
            "per_task": self.dearest.ceiling,
        }


def ask(conn: Connection, catalog: Catalog, cluster: str, job: OwnedJob, now: int) -> Ask:
    machine = catalog.at(now).machine_of(cluster, partition=next(iter(job.partitions), ""))
    site = machine.spec.site if machine else min(catalog.sites_of(cluster))
    person_id, project_id = _known(conn, "user", site, job.user), _known(conn, "project", site, job.project)
    found = offers(conn, catalog, cluster, person_id, project_id, job, now)
    return Ask(person_id, project_id, max((o for o in found if o.asked), key=lambda o: o.ceiling), found)


def _known(conn: Connection, kind: parties.Kind, site: str, name: str) -> int | None:
    try:
        return parties.find(conn, kind, f"{site}/{name}")
    except NotFound:
        return None
