"""Commands on the database itself: the API's use cases, called as an admin."""

from collections.abc import Callable
from typing import Any, BinaryIO

from pydantic import BaseModel, ValidationError
from sqlalchemy.exc import DatabaseError

from joulebook.access import parties, tokens
from joulebook.access.caller import operator
from joulebook.db.database import Database
from joulebook.errors import Invalid, JoulebookError
from joulebook.fields import describe_all
from joulebook.grid import coverage, poll
from joulebook.grid.imports import GridFile, import_grid
from joulebook.ledger import grants, settle, verify
from joulebook.reports import explain, meters, runs, totals
from joulebook.runs.imports import JobsFile, import_jobs
from joulebook.sites import apply, fit

# Each use case, and the model of its request if it has one.
OPERATIONS: dict[str, tuple[Callable[..., Any], type[BaseModel] | None]] = {
    "apply": (apply.apply, apply.ApplyRequest),
    "fit": (fit.fit, fit.FitRequest),
    "import_jobs": (import_jobs, JobsFile),
    "import_grid": (import_grid, GridFile),
    "grid_status": (coverage.status, None),
    "grid_fetch": (poll.fetch_now, poll.FetchRequest),
    "runs": (runs.page, runs.RunsRequest),
    "explain": (explain.explain, None),
    "report": (totals.report, totals.ReportRequest),
    "meters": (meters.page, meters.MetersRequest),
    "balance": (grants.balance, None),
    "grant": (grants.grant, grants.GrantRequest),
    "member": (parties.set_member, parties.Membership),
    "create_token": (tokens.create, tokens.TokenRequest),
    "tokens": (tokens.page, tokens.TokensRequest),
    "revoke_token": (tokens.revoke, None),
    "settle": (settle.settle_now, None),
    "verify": (verify.verify, None),
}


class Local:
    def __init__(self, db: Database) -> None:
        self._db = db

    def call(self, operation: str, file: BinaryIO | None = None, /, **fields: Any) -> Any:
        use_case, model = OPERATIONS[operation]
        try:
            arguments = {"request": model.model_validate(fields)} if model else fields
        except ValidationError as error:
            raise Invalid(describe_all(error.errors())) from None
        try:
            if operation == "apply":
                self._db.migrate()
            self._db.require_current()
            result = use_case(self._db, operator(), *([file] if file else []), **arguments)
        except DatabaseError as error:
            raise JoulebookError(f"the database {self._db.url} failed: {error.orig}") from None
        return result.model_dump() if isinstance(result, BaseModel) else result
