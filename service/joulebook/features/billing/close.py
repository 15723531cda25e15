"""Closing a site's month into numbered statements."""

from pydantic import BaseModel

from joulebook.books.access import audit
from joulebook.books.access.caller import Caller
from joulebook.books.access.operation import operation
from joulebook.books.catalog.store import load_catalog
from joulebook.books.ledger.closings import closed_months, issue
from joulebook.books.settlement.settle import settle
from joulebook.db.database import Database
from joulebook.features.billing.months import Month
from joulebook.features.billing.periods import Period
from joulebook.features.billing.postings import lines_from_ledger
from joulebook.features.billing.preview import Preview, look_over, one_site, refusal
from joulebook.features.billing.statements import Summary, draw_up, issued, payers
from joulebook.support import clock
from joulebook.support.errors import Conflict
from joulebook.support.fields import Text


class CloseRequest(BaseModel, extra="forbid"):
    month: Month
    site: Text | None = None
    dry_run: bool = False


class Closed(Preview):
    statements: list[Summary]


@operation()
def close(db: Database, caller: Caller, request: CloseRequest) -> Closed:
    """Settle what is due, and freeze the month. It cannot be undone; asking again gives the same statements."""
    settle(db)
    # A large month takes seconds to add up, so that is done on a snapshot, while others go on posting.
    with db.read() as conn:
        catalog = load_catalog(conn)
        period = Period.load(conn, catalog, one_site(caller, request.site, catalog), request.month)
        if not period.provisional:
            return Closed(**look_over(conn, period), statements=issued(conn, period.site, period.month))
        if (reason := refusal(period)) and not request.dry_run:
            raise Conflict(reason)
        found, lines = look_over(conn, period), lines_from_ledger(conn, period)
        drafts = draw_up(period, lines, payers(conn, period))
    if units := lines.filter(price="")["unit"].unique().sort().to_list():
        found["notes"].append(
            f"charges in {', '.join(units)} cost no money where their tariff has no price and currency"
        )
    if request.dry_run:
        return Closed(**found, statements=drafts)
    with db.write() as conn:
        closed = closed_months(conn, period.site)
        if period.month not in closed:  # or another request was quicker
            if closed != period.closed:
                raise Conflict(f"another month was closed at {period.site} meanwhile; nothing was changed")
            issue(conn, period.site, period.month, period.closing, lines, drafts)
            audit.record(conn, caller, "close", f"{period.month}, with {len(drafts)} statements", site=period.site)
        found["closed_at"] = clock.iso(closed_months(conn, period.site)[period.month].closed_at or 0)
        return Closed(**found, statements=issued(conn, period.site, period.month))
