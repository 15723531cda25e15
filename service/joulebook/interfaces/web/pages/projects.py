"""The list of projects, and one project."""

from itertools import pairwise
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Request, Response
from markupsafe import Markup
from pydantic import BaseModel, Field

from joulebook.books.ledger import grants
from joulebook.core.accounting.units import DAY
from joulebook.features.billing import statements
from joulebook.features.reports import projects
from joulebook.features.reports.burn import Burn, burn_down
from joulebook.features.reports.methods import MethodsRequest, methods
from joulebook.features.reports.outline import outline
from joulebook.features.reports.search import TopRequest, top
from joulebook.features.reports.totals import ReportRequest, report
from joulebook.interfaces.web.filters import instant
from joulebook.interfaces.web.forms import Asked, parse
from joulebook.interfaces.web.render import render
from joulebook.interfaces.web.session import Db, Visitor
from joulebook.interfaces.web.window import Window
from joulebook.support import charts
from joulebook.support.fields import Text

router = APIRouter()
PAGE_SIZE = 20
AHEAD = 365 * DAY


class Listing(BaseModel):
    q: str = ""
    skip: int = Field(0, ge=0)


@router.get("/projects")
def listing(request: Request, db: Db, caller: Visitor, asked: Asked) -> Response:
    site, wanted = outline(db, caller), parse(Listing, asked)
    window = Window.of(asked, site)
    used = {row["project"]: row for row in report(db, caller, parse(ReportRequest, window.query))["rows"]}
    names = [name for name in projects.known(db, caller) if wanted.q.casefold() in name.casefold()]
    names.sort(key=lambda name: -used[name]["energy_j"] if name in used else 0)
    end = wanted.skip + PAGE_SIZE
    rows = [(name, used.get(name), burn_down(db, caller, name, history=False)) for name in names[wanted.skip : end]]
    skip = end if end < len(names) else None
    return render(request, "projects.html", caller, site=site, window=window, rows=rows, q=wanted.q, skip=skip)


# The name is in the query, as it may have any character.
@router.get("/projects/one")
def one(request: Request, db: Db, caller: Visitor, name: Text, asked: Asked) -> Response:
    project, site = projects.about(db, caller, name), outline(db, caller, name)
    window = Window.of(asked, site)
    theirs = window.query | {"project": name}
    used, burns = report(db, caller, parse(ReportRequest, theirs, by=window.step)), burn_down(db, caller, name)
    personal = not caller.is_billing
    by_user = report(db, caller, parse(ReportRequest, theirs, by="user"))["rows"] if personal else []
    return render(
        request,
        "project.html",
        caller,
        site=site,
        window=window,
        project=project,
        burns=[(burn, _burn_chart(burn, site.zone)) for burn in burns],
        total=used["total"],
        trends=window.trends(used),
        by_user={row["user"]: row for row in sorted(by_user, key=lambda row: -row["energy_j"])},
        top=top(db, caller, parse(TopRequest, theirs, limit=5)) if personal else None,
        grants=grants.page(db, caller, grants.GrantsRequest(project=name, limit=24))["items"],
        statements=statements.page(db, caller, statements.StatementsRequest(project=name, limit=12)),
        methods=methods(db, caller, parse(MethodsRequest, theirs))["text"],
    )


def _burn_chart(burn: Burn, zone: ZoneInfo) -> Markup:
    past, ahead = ([(instant(p["t"]), p["available"]) for p in points] for points in (burn["past"], burn["ahead"]))
    now, shown = ahead[0], ahead[:1]
    for (t0, a0), (t1, a1) in pairwise(ahead):
        if t1 > (end := now[0] + AHEAD):
            shown.append((end, a0 + (a1 - a0) * (end - t0) / (t1 - t0)))
            break
        shown.append((t1, a1))
    series: charts.Series = {
        "Available": [amount for _, amount in (*past, now)],
        "At the present pace": [*(None for _ in past), *(amount for _, amount in shown)],
    }
    t = [t for t, _ in (*past, *shown)]
    return charts.lines("Burn-down", t, series, burn["unit"], zone, dashed=["At the present pace"], colour=(0, 7))
