"""What-if: a proposal as a form, and who would pay more under it."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from starlette.datastructures import UploadFile

from joulebook.core.accounting.tariffs import RULES
from joulebook.features.whatif.chart import winners_and_losers
from joulebook.features.whatif.compare import compare
from joulebook.features.whatif.files import grants_csv
from joulebook.features.whatif.proposal import Proposal
from joulebook.interfaces.web.forms import parse
from joulebook.interfaces.web.render import render
from joulebook.interfaces.web.session import Admin, Db
from joulebook.support import text
from joulebook.support.errors import Invalid

router = APIRouter()
FIELDS = [field.alias or name for name, field in Proposal.model_fields.items()]
METHODS = {method: method for method in RULES}


async def _given(request: Request, _: Admin) -> dict[str, str]:
    """The fields that are filled in. An uploaded file replaces the text field, and is shown there afterwards."""
    form: Any = await request.form() if request.method == "POST" else request.query_params
    given = {name: value for name in FIELDS if isinstance(value := form.get(name), str) and value.strip()}
    if isinstance(file := form.get("file"), UploadFile) and file.filename:
        given["toml"] = text.decode(await file.read())
    return given


Given = Annotated[dict[str, str], Depends(_given)]


@router.get("/whatif")
@router.post("/whatif")
def page(request: Request, db: Db, caller: Admin, given: Given, download: bool = False) -> Response:
    result = None
    try:
        if given or request.method == "POST":
            result = compare(db, caller, parse(Proposal, given))
    except Invalid as error:
        request.state.refusal = str(error)
    if result and download:
        saved = {"Content-Disposition": "attachment; filename=grants.csv"}
        return Response(grants_csv(result), headers=saved, media_type="text/csv")
    return render(request, "whatif.html", caller, given=given, methods=METHODS, result=result, chart=winners_and_losers)
