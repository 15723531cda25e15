"""Closing a month, statements, exports and the year's reports."""

from datetime import date

from fastapi import APIRouter, Request, Response

from joulebook.features.billing import statements
from joulebook.features.billing.close import CloseRequest, WithdrawRequest, close, withdraw_close
from joulebook.features.billing.export import ExportRequest, export
from joulebook.features.billing.fiscal import YearRequest, fiscal_year
from joulebook.features.billing.preview import PreviewRequest, preview
from joulebook.features.billing.sustainability import sustainability
from joulebook.features.reports.outline import Outline, outline
from joulebook.interfaces.web import filters
from joulebook.interfaces.web.downloads import streamed
from joulebook.interfaces.web.forms import Asked, Posted, parse, submit
from joulebook.interfaces.web.render import render
from joulebook.interfaces.web.session import Admin, Billing, Db, Visitor
from joulebook.interfaces.web.window import Window
from joulebook.support.errors import Invalid
from joulebook.support.fields import Text

router = APIRouter(prefix="/billing")


@router.get("")
def month(request: Request, db: Db, caller: Billing, asked: Asked) -> Response:
    site = outline(db, caller)
    if not site.sites:
        return render(request, "billing.html", caller, site=site, month=None)
    found = preview(db, caller, parse(PreviewRequest, {"site": next(iter(site.sites))} | asked))
    wanted = parse(statements.StatementsRequest, asked, site=found["site"], month=found["month"], limit=200)
    issued = statements.page(db, caller, wanted)
    latest = statements.page(db, caller, statements.StatementsRequest(site=found["site"], limit=1))["items"]
    latest = [statement for statement in latest if not statement["void"]]
    return render(request, "billing.html", caller, site=site, month=found, statements=issued, latest=latest)


@router.post("")
def close_month(request: Request, db: Db, caller: Admin, sent: Posted) -> Response:
    def change() -> str:
        if "sure" not in sent:
            raise Invalid("tick the box to close the month")
        closed = close(db, caller, parse(CloseRequest, sent, dry_run=False))
        issued = filters.count(len(closed["statements"]), "statement")
        return " ".join(
            [f"{filters.month(closed['month'])} is closed, with {issued}.", *map(filters.sentence, closed["notes"])]
        )

    then = filters.link("/billing", site=sent.get("site"), month=sent.get("month"))
    return submit(request, change, then, lambda: month(request, db, caller, sent))


@router.post("/withdraw")
def withdraw(request: Request, db: Db, caller: Admin, sent: Posted) -> Response:
    def change() -> str:
        opened = withdraw_close(db, caller, parse(WithdrawRequest, sent, dry_run=False))
        voided = filters.count(len(opened["statements"]), "statement")
        return f"{filters.month(opened['month'])} is open again, with {voided} made void."

    then = filters.link("/billing", site=sent.get("site"), month=sent.get("month"))
    return submit(request, change, then, lambda: month(request, db, caller, sent))


@router.get("/statements/{number}")
def statement(request: Request, db: Db, caller: Visitor, number: Text) -> Response:
    found = statements.one(db, caller, number)
    return render(request, "statement.html", caller, statement=found, site=outline(db, caller))


@router.get("/export")
def download(db: Db, caller: Visitor, asked: Asked) -> Response:
    return streamed(export(db, caller, parse(ExportRequest, asked)))


def _year(asked: dict[str, str], site: Outline) -> YearRequest:
    return parse(YearRequest, {"year": str((site.last_used or site.today).year)} | asked)


@router.get("/year")
def year(request: Request, db: Db, caller: Billing, asked: Asked) -> Response:
    wanted = _year(asked, site := outline(db, caller))
    found = fiscal_year(db, caller, wanted) if site.sites else None
    return render(request, "billing_year.html", caller, site=site, asked=wanted, found=found)


@router.get("/sustainability")
def footprint(request: Request, db: Db, caller: Billing, asked: Asked) -> Response:
    wanted = _year(asked, site := outline(db, caller))
    found = sustainability(db, caller, wanted) if site.sites else None
    chart = None
    if found and found["months"]:
        window = Window(date.fromisoformat(found["first_day"]), date.fromisoformat(found["last_day"]))
        chart = window.carbon(
            [row | {"month": row["name"], "operational_g": row["location_g"]} for row in found["months"]]
        )
    return render(request, "billing_sustainability.html", caller, site=site, asked=wanted, found=found, chart=chart)
