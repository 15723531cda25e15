"""Moving what is left of one project's grants to another."""

from decimal import Decimal

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from joulebook import clock
from joulebook.access import audit, idempotency, parties
from joulebook.access.caller import Caller
from joulebook.db.database import Database
from joulebook.db.schema import grants, projects
from joulebook.errors import Conflict, Invalid
from joulebook.fields import NeededReason, Text
from joulebook.ledger.amounts import in_words, known_unit, to_steps
from joulebook.ledger.balances import funds, lock
from joulebook.ledger.grants import add
from joulebook.sites.store import load_catalog


class TransferRequest(BaseModel, extra="forbid"):
    source: Text
    target: Text
    amount: Decimal = Field(gt=0, lt=10**18)
    unit: Text
    reason: NeededReason


class Transferred(TypedDict):
    """The target's new grants: one for each that was drawn on."""

    grants: list[int]
    amount: float
    unit: str


def transfer(db: Database, caller: Caller, request: TransferRequest, key: str | None = None) -> Transferred:
    """What is taken keeps its end date, and what expires soonest goes first. Held amounts cannot go."""
    caller.require()
    with db.write() as conn:
        if earlier := idempotency.earlier_reply(conn, caller, key, request):
            return earlier  # type: ignore[no-any-return]
        source, target = (
            parties.find(conn, "project", name, caller.at_site(projects)) for name in (request.source, request.target)
        )
        if source == target:
            raise Invalid("target: expected another project than the source")
        unit = known_unit(request.unit, load_catalog(conn))
        lock(conn, source)
        now, due = clock.now(), to_steps(request.amount, unit)
        if (left := funds(conn, source, unit, now)).available < due:
            raise Conflict(f"{request.source} has only {in_words(left.available, unit)} available")
        what = f"{in_words(due, unit)} to {request.target}"
        audit.record(conn, caller, "transfer", what, request.reason, project_id=source)

        reply = Transferred(grants=[], amount=float(request.amount), unit=unit)
        for grant, drawn in left.grants.items():
            if (part := min(due, grant.amount - drawn)) > 0:
                terms = {"unit": unit, "since": now, "until": grant.until}
                note = f"from {request.source}: {request.reason}"
                reply["grants"].append(add(conn, caller, target, terms | {"amount": part}, note))
                made = {"note": f"to {request.target}: {request.reason}", "granted_by": caller.name, "granted_at": now}
                conn.execute(grants.insert().values(**terms, **made, project_id=source, amount=-part, amends=grant.id))
                due -= part
        idempotency.remember(conn, caller, key, request, reply)
    return reply
