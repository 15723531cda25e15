"""Finding the person whom an identity provider or a proxy has signed in."""

from sqlalchemy import Connection, select

from joulebook.books.access import former, parties
from joulebook.books.access.caller import Caller, Role
from joulebook.books.access.tables import aliases
from joulebook.books.catalog.store import load_catalog
from joulebook.support.errors import Forbidden, Unavailable

KIND = "oidc"


def login_site(conn: Connection, configured: str | None) -> str:
    """The site whose logins people sign in with. The same login at two sites is two people, so it must be one."""
    sites = sorted({version.name for version in load_catalog(conn).sites})
    if configured in sites or (configured is None and len(sites) == 1):
        return configured or sites[0]
    raise Unavailable(f"an admin must set JOULEBOOK_SIGN_IN_SITE to one of: {', '.join(sites)}")


def by_login(conn: Connection, site: str, login: str, role: Role) -> int:
    """Find the person with a login.

    Staff may never have run a job, so they are added when they first sign in, unless the login was a leaver's.
    """
    if person_id := holder(conn, site, login):
        parties.require_present(conn, person_id)  # a leaver's name, such as ada~12, is an alias too
        return person_id
    if role == "user" or former.was_given_up(conn, "user", site, login):
        raise Forbidden(f"there is no user {login!r} at {site}; you can sign in once you have a job or a project")
    return parties.find_or_add(conn, Caller(login, "admin", site=site), "user", f"{site}/{login}")[0]


def bound(conn: Connection, issuer: str, subject: str) -> int | None:
    """Find the person to whom an OIDC identity is bound. A leaver's is refused, as their login may have passed on."""
    name = f"{issuer} {subject}"
    if person_id := conn.scalar(select(aliases.c.party_id).filter_by(kind=KIND, name=name)):
        return int(person_id)
    if (past := former.holders(conn, KIND, [name])) is not None:
        (leaver,) = parties.names(conn, "user", past["party_id"].tail(1)).values()
        raise Forbidden(
            f"this account was retired; if you are back, ask an admin for: joulebook person unbind {leaver}"
        )
    return None


def bind(conn: Connection, issuer: str, subject: str, site: str, person_id: int) -> None:
    """Bind an OIDC identity to a person. No other identity from the same provider can then claim their login."""
    theirs = conn.scalars(select(aliases.c.name).filter_by(kind=KIND, party_id=person_id))
    if any(name.startswith(f"{issuer} ") for name in theirs):
        raise Forbidden("another account already signs in with this login; an admin can run: joulebook person unbind")
    conn.execute(aliases.insert().values(kind=KIND, name=f"{issuer} {subject}", site=site, party_id=person_id))


def holder(conn: Connection, site: str, login: str) -> int | None:
    found: int | None = conn.scalar(select(aliases.c.party_id).filter_by(kind="user", site=site, name=login))
    return found
