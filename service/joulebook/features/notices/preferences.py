"""Opting out and in, and people's addresses."""

from typing import Annotated, BinaryIO

import polars as pl
from pydantic import AfterValidator, BaseModel, Field
from sqlalchemy import Connection, select
from typing_extensions import TypedDict

from joulebook.books.access import audit, parties
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.access.tables import people
from joulebook.db.database import Database
from joulebook.features.notices import recipients as found
from joulebook.features.notices.settings import ADDRESS, KINDS, Channel, Kind, MessageSettings
from joulebook.features.notices.tables import recipients
from joulebook.files import table
from joulebook.files.outcome import Imported, Outcome
from joulebook.files.rows import Rows
from joulebook.support.errors import Conflict, Forbidden, Invalid, NotFound
from joulebook.support.fields import Text

MAX_ADDRESS = 254
AN_ADDRESS = "an address such as ada@example.org"


def _is_address(text: str) -> bool:
    return len(text) <= MAX_ADDRESS and bool(ADDRESS.fullmatch(text))


def _address_or_none(text: str) -> str:
    if text and not _is_address(text):
        raise ValueError(f"expected {AN_ADDRESS}")
    return text


class Whose(BaseModel, extra="forbid"):
    user: Text | None = Field(None, description="An admin may name anyone; a user only themselves")


class PreferencesRequest(Whose):
    """Whatever is left out stays as it is. Only an admin may set `address`; an empty one restores LOGIN@DOMAIN."""

    wants: dict[Kind, bool] = {}
    address: Annotated[str, AfterValidator(_address_or_none)] | None = None


class Preferences(TypedDict):
    """`offered` and `channels` are what the site has set up."""

    user: str
    address: str | None
    wants: dict[Kind, bool]
    offered: list[Kind]
    channels: list[Channel]


def person(conn: Connection, caller: Caller, user: str | None) -> int:
    if user:
        visible = people.c.id == caller.person_id if caller.is_user else caller.at_site(people)
        return parties.find(conn, "user", user, visible)
    if caller.person_id is None:
        raise Invalid("user: say whose messages, since this is an admin and not a user")
    return caller.person_id


@operation("user")
def show(db: Database, caller: Caller, request: Whose) -> Preferences:
    """Which messages a person gets, and where."""
    with db.read() as conn:
        return _preferences(conn, person(conn, caller, request.user))


@operation("user")
def change(db: Database, caller: Caller, request: PreferencesRequest) -> Preferences:
    """Opt out of messages or into them, or set an address."""
    if request.address is not None and not caller.is_admin:  # or anyone could have us write to a stranger
        raise Forbidden("address: only an admin may set one")
    with db.write() as conn:
        person_id = person(conn, caller, request.user)
        parties.require_present(conn, person_id)
        _set_wants(conn, person_id, request.wants)
        if request.wants and person_id != caller.person_id:
            what = ", ".join(f"{kind} {'on' if wanted else 'off'}" for kind, wanted in request.wants.items())
            audit.record(conn, caller, "messages", what, person_id=person_id)
        if request.address is not None:
            _set_address(conn, caller, person_id, request.address)
        return _preferences(conn, person_id)


def unsubscribe(db: Database, key: str, kinds: list[Kind]) -> None:
    """Opt out through the link in a mail. The link's key takes the place of signing in."""
    with db.read() as conn:
        person_id = conn.scalar(select(recipients.c.person_id).where(recipients.c.secret == key))
    if person_id is None:
        raise NotFound("this link is wrong or incomplete; you can also sign in and open Messages")
    with db.write() as conn:
        _set_wants(conn, person_id, dict.fromkeys(kinds, False))


@operation()
def import_addresses(db: Database, caller: Caller, file: BinaryIO) -> Imported:
    """Set addresses from a CSV with the columns user and email."""
    outcome = Outcome()
    for cells in table.read_table(table.lines(file), [["user", "email"]], [], outcome):
        cells.name("user")
        cells.expect("email", pl.col("email").map_elements(_is_address, pl.Boolean).fill_null(False), AN_ADDRESS)
        for rows in outcome.keep(cells).iter_slices(100):  # in short transactions, so that other writers get a turn
            problems = []
            with db.write() as conn:
                for line, user, address in rows.select("line", "user", "email").iter_rows():
                    try:
                        person_id, _ = parties.find_or_add(conn, caller, "user", user)
                        parties.require_present(conn, person_id)
                        outcome.count(stored=_set_address(conn, caller, person_id, address), of=1)
                    except (Invalid, Conflict, Forbidden) as error:
                        problems.append((line, str(error)))
            outcome.keep(Rows(pl.DataFrame(problems, {"line": pl.Int64, "problem": pl.String}, orient="row")))
    return outcome.summary()


def _set_wants(conn: Connection, person_id: int, wants: dict[Kind, bool]) -> None:
    found.enter(conn, [person_id])
    theirs = recipients.c.person_id == person_id
    before = conn.execute(select(recipients.c.muted).where(theirs)).scalar_one().split()
    muted = [kind for kind in KINDS if not wants.get(kind, kind not in before)]
    conn.execute(recipients.update().where(theirs).values(muted=" ".join(muted)))


def _set_address(conn: Connection, caller: Caller, person_id: int, address: str) -> bool:
    """Set or clear a person's address, and return whether it changed."""
    # A person's mail covers all their sites, so the caller must be an admin of all of them.
    parties.find_whole(conn, caller, parties.names(conn, "user", [person_id])[person_id])
    found.enter(conn, [person_id])
    other = (recipients.c.person_id == person_id) & recipients.c.address.is_distinct_from(address or None)
    if changed := bool(conn.execute(recipients.update().where(other).values(address=address or None)).rowcount):
        audit.record(conn, caller, "messages", "address set" if address else "address removed", person_id=person_id)
    return changed


def _preferences(conn: Connection, person_id: int) -> Preferences:
    settings = MessageSettings()
    theirs = found.look_up(conn, settings, person_id)
    return Preferences(
        user=theirs["user"],
        address=theirs["address"],
        wants={kind: kind not in theirs["muted"] for kind in KINDS},
        offered=list(settings.messages) if settings.channels else [],
        channels=settings.channels,
    )
