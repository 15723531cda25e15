"""The form on a project's page that changes who belongs to it."""

from fastapi import APIRouter, Request, Response

from joulebook.features.people.members import Membership, set_member
from joulebook.features.reports import names
from joulebook.features.reports.projects import about
from joulebook.interfaces.web.filters import link
from joulebook.interfaces.web.forms import Posted, parse, submit
from joulebook.interfaces.web.new_names import confirm_if_new, unknown
from joulebook.interfaces.web.session import Admin, Db
from joulebook.support.fields import Text

router = APIRouter()
OUTCOMES = {
    "member": "{} is now a member.",
    "manager": "{} is now a manager.",
    "none": "{} is no longer a member.",
    "auto": "Jobs and the scheduler's accounts now decide whether {} is a member.",
}


@router.post("/projects/one")
def change_member(request: Request, db: Db, caller: Admin, name: Text, sent: Posted) -> Response:
    def change() -> str:
        about(db, caller, name)  # refuses an unknown project, which `set_member` would create
        member = parse(Membership, sent, project=name)
        if member.role in ("member", "manager"):
            confirm_if_new(request, db, caller, "user", "user", member.user)
        elif names.is_new(db, caller, "user", member.user):
            raise unknown(db, caller, "user", "user", member.user)
        set_member(db, caller, member)
        return OUTCOMES[member.role].format(member.user)

    return submit(request, change, link("/projects/one", name=name))
