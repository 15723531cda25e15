"""Users whom MUNGE vouches for. Root on any node can make any credential, so none gives more than the role `user`."""

import os
import pwd
from contextlib import suppress
from dataclasses import dataclass

from joulebook.books.access import parties
from joulebook.books.access.caller import Caller
from joulebook.books.catalog.store import load_catalog
from joulebook.db.database import Database
from joulebook.support import munge
from joulebook.support.address import public_url
from joulebook.support.errors import Invalid, NotFound, Unauthenticated, Unavailable


@dataclass(frozen=True)
class Realm:
    """The machines that share the service's MUNGE key, and with it their uids."""

    site: str
    service_url: str
    socket: str | None


def configured_realm() -> Realm | None:
    if not (site := os.environ.get("JOULEBOOK_MUNGE_SITE", "").strip()):
        return None
    if not (url := public_url()):
        raise Invalid("JOULEBOOK_MUNGE_SITE needs JOULEBOOK_PUBLIC_URL, the address that credentials are made for")
    return Realm(site, url, os.environ.get("JOULEBOOK_MUNGE_SOCKET"))


def authenticate(db: Database, realm: Realm | None, credential: str) -> Caller:
    if realm is None:
        raise Unauthenticated("this service does not take MUNGE credentials; set JOULEBOOK_TOKEN to a token")
    uid = munge.decode(credential, realm.service_url, realm.socket)
    try:
        login = pwd.getpwuid(uid).pw_name
    except KeyError:
        raise Unauthenticated(f"the service's host knows no user with the uid {uid}") from None
    return Caller(login, "user", site=realm.site, person_id=_person(db, realm.site, login))


def _person(db: Database, site: str, login: str) -> int:
    with db.read() as conn:
        if site not in {version.name for version in load_catalog(conn).sites}:
            raise Unavailable(f"JOULEBOOK_MUNGE_SITE: the site file has no site {site!r}")
        with suppress(NotFound):
            return parties.find(conn, "user", f"{site}/{login}")
    with db.write() as conn:  # a newcomer may ask for a quote before their first job
        return parties.find_or_add(conn, Caller(login, "admin"), "user", f"{site}/{login}")[0]
