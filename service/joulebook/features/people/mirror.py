"""The scheduler's accounts, members and coordinators, as projects, members and managers.

A mirrored membership's `set_by` is JSON, with the role that each cluster gives it: a site's clusters can differ.
"""

import json
from typing import Annotated
from unicodedata import normalize

import polars as pl
from pydantic import BaseModel, Field
from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook.books.access import audit, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.access.tables import members
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.runs.tables import runs
from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support import clock
from joulebook.support.fields import Text

Pair = tuple[int, int]  # person, project
RANKS = ["none", "member", "manager"]


class Account(BaseModel, extra="forbid"):
    name: Text
    members: list[Text] = Field([], fail_fast=True)
    managers: list[Text] = Field([], fail_fast=True)


class Accounts(BaseModel, extra="forbid"):
    cluster: Text | None = Field(None, description="By default, the token's")
    accounts: Annotated[list[Account], Field(min_length=1, fail_fast=True, description="All that the cluster has")]


class Mirrored(TypedDict):
    """How many memberships were added, changed and removed."""

    added: int
    changed: int
    removed: int


@operation("scheduler")
def mirror(db: Database, caller: Caller, request: Accounts) -> Mirrored:
    """Make the cluster's memberships match the list. Roles that an admin has set with `member` stay as they are."""
    with db.write() as conn:
        catalog = load_catalog(conn)
        cluster = caller.cluster_to_write(request.cluster, catalog)
        machines = catalog.at(clock.now()).machines.values()
        sites = sorted({machine.spec.site for machine in machines if machine.spec.cluster == cluster})
        listed = _listed(conn, sites, request.accounts)
        before, claims = _stored(conn, cluster, listed)
        rows = []
        for pair in claims.keys() | (listed.keys() - before.keys()):
            roles = {name: role for name, role in claims.get(pair, {}).items() if name != cluster}
            roles |= {cluster: listed[pair]} if pair in listed else {}
            if roles != claims.get(pair):
                rows.append((*pair, max(roles.values(), key=RANKS.index, default="none"), json.dumps(roles)))
        # Whoever is removed keeps a row, so that an old job of theirs cannot enrol them again.
        columns = ["person_id", "project_id", "role", "set_by"]
        bulk.upsert(conn, members, pl.DataFrame(rows, columns, orient="row"), "excluded.{0}")

        counts = Mirrored(added=0, changed=0, removed=0)
        for person, project, role, _ in sorted(rows):
            if (person, project) not in before:
                counts["added"] += 1
            elif role != before[person, project]:
                counts["removed" if role == "none" else "changed"] += 1
                audit.record(conn, caller, "member", role, f"as on {cluster}", project_id=project, person_id=person)
        if counts["added"]:
            audit.record(
                conn, caller, "mirror", f"{counts['added']:,} memberships added", f"as on {cluster}", site=sites[0]
            )
    return counts


def _listed(conn: Connection, sites: list[str], accounts: list[Account]) -> dict[Pair, str]:
    projects = [(site, normalize("NFC", account.name)) for site in sites for account in accounts]
    parties.identify(conn, "project", pl.DataFrame(projects, ["site", "project"], orient="row"))
    rows = [
        (site, normalize("NFC", account.name), normalize("NFC", login), role)
        for role in ("member", "manager")  # the later one counts
        for site in sites
        for account in accounts
        for login in (account.members if role == "member" else account.managers)
    ]
    named = pl.DataFrame(rows, dict.fromkeys(["site", "project", "user", "role"], pl.String), orient="row")
    found = parties.identify(conn, "user", parties.identify(conn, "project", named))
    return {(person, project): role for person, project, role in found["person_id", "project_id", "role"].iter_rows()}


def _stored(
    conn: Connection, cluster: str, listed: dict[Pair, str]
) -> tuple[dict[Pair, str], dict[Pair, dict[str, str]]]:
    """Return every membership's role.

    Also return, for those that a cluster may change, the role that each cluster gives.
    """
    roles, claims, enrolled = {}, {}, set()
    for row in conn.execute(select(members)):
        pair = (row.person_id, row.project_id)
        roles[pair] = row.role
        if row.set_by is None and row.role == "member":  # only an admin can have set another role
            enrolled.add(pair)
        elif row.set_by not in (None, "admin"):
            claims[pair] = json.loads(row.set_by)
    claims |= {pair: {} for pair in enrolled & listed.keys()}
    claims |= {pair: ran for pair, ran in _by_their_jobs(conn, enrolled - listed.keys()).items() if cluster in ran}
    return roles, claims


def _by_their_jobs(conn: Connection, pairs: set[Pair]) -> dict[Pair, dict[str, str]]:
    """Count someone as a member on each cluster where they ran in the project, until that cluster's list says
    otherwise.
    """
    query = select(runs.c.person_id, runs.c.project_id, runs.c.cluster).distinct()
    claims: dict[Pair, dict[str, str]] = {}
    theirs = bulk.among(conn, runs.c.person_id, {person for person, _ in pairs})
    for person, project, cluster in conn.execute(query.where(theirs)):
        if (person, project) in pairs:
            claims.setdefault((person, project), {})[cluster] = "member"
    return claims
