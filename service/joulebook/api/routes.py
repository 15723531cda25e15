"""The endpoints under /v1. Each hands over to a use case, which checks the caller's role."""

import tempfile
from collections.abc import AsyncIterator
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Header, Path, Query, Request
from fastapi.security import HTTPBearer
from typing_extensions import TypedDict

from joulebook.access import parties, tokens
from joulebook.access.caller import Caller, Role
from joulebook.api.poller import detached
from joulebook.api.problems import MEDIA_TYPE, Problem, problem
from joulebook.db.database import Database
from joulebook.fields import PRINTABLE, Text
from joulebook.files.outcome import Outcome
from joulebook.grid import coverage, poll
from joulebook.grid import imports as grid_imports
from joulebook.grid import store as grid
from joulebook.ledger import grants, settle, verify
from joulebook.paging import Page
from joulebook.readings.wire import Readings
from joulebook.reports import explain, meters, runs, totals
from joulebook.runs import imports as job_imports
from joulebook.runs import records
from joulebook.runs import store as jobs
from joulebook.sites import apply, fit


async def _db(request: Request) -> Database:
    return request.app.state.db  # type: ignore[no-any-return]


async def _caller(request: Request) -> Caller:
    return request.scope["caller"]  # type: ignore[no-any-return]


Db = Annotated[Database, Depends(_db)]
Who = Annotated[Caller, Depends(_caller)]


async def _upload(request: Request, caller: Who) -> AsyncIterator[Any]:
    caller.require("scheduler")  # before the caller may fill our disk
    with tempfile.TemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
        file.seek(0)
        yield file


Upload = Annotated[BinaryIO, Depends(_upload)]
Key = Annotated[Text | None, Header(alias="Idempotency-Key")]
FILE_BODY = {"requestBody": {"required": True, "content": {"text/plain": {"schema": {"type": "string"}}}}}

router = APIRouter(
    prefix="/v1",
    dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the description; the gate checks tokens
    responses={"4XX": {"description": "Refused", "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}},
)


class Identity(TypedDict):
    name: str
    role: Role
    cluster: str | None
    site: str | None


def _unless_all_refused(outcome: Outcome) -> Any:
    if outcome.refused and not outcome.stored + outcome.unchanged:
        return problem(422, f"every item was refused; the first: {outcome.refusals[0].reason}", **outcome.model_dump())
    return outcome


@router.get("/whoami")
def whoami(caller: Who) -> Identity:
    return Identity(name=caller.name, role=caller.role, cluster=caller.cluster, site=caller.site)


@router.post("/readings", status_code=204)
def send_readings(readings: Readings, cluster: Text | None = None) -> None:
    """One batch from one node; it is on disk when the answer comes. `cluster` is for an admin's token."""
    raise AssertionError("declared for the description only: the gate hands readings to Ingest")


@router.post("/runs", response_model=Outcome)
def send_runs(db: Db, caller: Who, body: records.Records) -> Any:
    """Good records are kept, and the others listed."""
    return _unless_all_refused(jobs.receive(db, caller, body))


@router.post("/intensities", response_model=Outcome)
def send_intensities(db: Db, caller: Who, body: grid.Values) -> Any:
    """Good values are kept, and the others listed."""
    return _unless_all_refused(grid.receive(db, caller, body))


@router.post("/imports/jobs", openapi_extra=FILE_BODY)
def import_jobs(db: Db, caller: Who, query: Annotated[job_imports.JobsFile, Query()], file: Upload) -> Outcome:
    """A scheduler's log or our CSV. Its runs are charged when the answer comes."""
    return job_imports.import_jobs(db, caller, file, query)


@router.post("/imports/grid", openapi_extra=FILE_BODY)
def import_grid(db: Db, caller: Who, query: Annotated[grid_imports.GridFile, Query()], file: Upload) -> Outcome:
    """Intensities or prices: a provider's download or saved reply, or our CSV."""
    return grid_imports.import_grid(db, caller, file, query)


@router.get("/grid")
def grid_status(db: Db, caller: Who) -> list[coverage.Coverage]:
    """What each zone has, its gaps, and how its feeds are doing."""
    return coverage.status(db, caller)


@router.post("/grid/fetch")
async def grid_fetch(db: Db, caller: Who, body: poll.FetchRequest) -> list[poll.Fetched]:
    """Poll the providers now. One that fails has an `error` in the list."""
    return await detached(lambda: poll.fetch_now(db, caller, body))


@router.get("/runs")
def list_runs(db: Db, caller: Who, query: Annotated[runs.RunsRequest, Query()]) -> Page[runs.Run]:
    return runs.page(db, caller, query)


@router.get("/runs/{reference}")
def explain_run(db: Db, caller: Who, reference: Annotated[str, Path(pattern=PRINTABLE)]) -> explain.Explanation:
    """The charge of a run, by its id or its job's. A job with several runs gives 409 and lists them."""
    return explain.explain(db, caller, reference)


@router.get("/report")
def report(db: Db, caller: Who, query: Annotated[totals.ReportRequest, Query()]) -> totals.Report:
    return totals.report(db, caller, query)


@router.get("/meters")
def list_meters(db: Db, caller: Who, query: Annotated[meters.MetersRequest, Query()]) -> Page[meters.Node]:
    return meters.page(db, caller, query)


@router.get("/balance")
def balance(db: Db, caller: Who, project: Text) -> dict[str, grants.Balance]:
    return grants.balance(db, caller, project)


@router.post("/grants", status_code=201)
def grant(db: Db, caller: Who, body: grants.GrantRequest, key: Key = None) -> grants.Granted:
    return grants.grant(db, caller, body, key)


@router.put("/members", status_code=204)
def set_member(db: Db, caller: Who, body: parties.Membership) -> None:
    parties.set_member(db, caller, body)


@router.post("/tokens", status_code=201)
def create_token(db: Db, caller: Who, body: tokens.TokenRequest, key: Key = None) -> tokens.NewToken:
    return tokens.create(db, caller, body, key)


@router.get("/tokens")
def list_tokens(db: Db, caller: Who, query: Annotated[tokens.TokensRequest, Query()]) -> Page[tokens.Token]:
    return tokens.page(db, caller, query)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(db: Db, caller: Who, token_id: Annotated[int, Path(ge=0, le=tokens.MAX_ID)]) -> None:
    tokens.revoke(db, caller, token_id)


@router.put("/site-file")
def apply_site_file(db: Db, caller: Who, body: apply.ApplyRequest) -> apply.Applied:
    return apply.apply(db, caller, body)


@router.post("/fits")
def fit_models(db: Db, caller: Who, body: fit.FitRequest) -> fit.Fits:
    return fit.fit(db, caller, body)


@router.post("/settle")
def settle_now(db: Db, caller: Who) -> settle.Settled:
    """Do now what the background worker would do."""
    return settle.settle_now(db, caller)


@router.get("/verify")
def verify_books(db: Db, caller: Who) -> verify.Verdict:
    return verify.verify(db, caller)
