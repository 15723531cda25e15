"""What a form did or why it was refused, and how that reaches the page to which the browser is sent next."""

from dataclasses import dataclass

from fastapi import Request, Response
from pydantic import BaseModel

from joulebook.books.access import form_answers
from joulebook.interfaces.web.refusals import NewName
from joulebook.interfaces.web.session import cookie, set_cookie, settings

# Each cookie has an answer's id: the one to show on the next page, and the latest that this browser was given.
TO_SHOW, LATEST = "notice", "answered"
REPEAT = ".repeat"
MAX_ID = 2**62
UNKNOWN = "This form was sent before, and has not been answered. Check whether it was carried out."


class Answer(BaseModel):
    """`secret` is shown to be copied. `action` and `fields` are the form's address and what was typed into it."""

    text: str
    secret: str = ""
    refused: bool = False
    new_name: NewName | None = None
    action: str = ""
    fields: list[tuple[str, str]] = []


@dataclass(frozen=True)
class Notice:
    id: int
    answer: Answer
    is_repeat: bool


def read_id(text: object, otherwise: int = 0) -> int:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 19 else otherwise


def keep(request: Request, answer: Answer) -> int:
    """Keep the answer to a form that changed nothing, for a later page of this session. Return its id."""
    db, lifetime_ms = request.app.state.db, settings(request).lifetime_ms
    return form_answers.keep(db, cookie(request), answer.model_dump_json(), lifetime_ms)


def read(request: Request, answer_id: int) -> Answer | None:
    stored = form_answers.read(request.app.state.db, cookie(request), answer_id)
    return Answer.model_validate_json(stored) if stored else None


def pass_on(request: Request, response: Response, answer_id: int, is_repeat: bool = False) -> None:
    set_cookie(request, response, TO_SHOW, f"{answer_id}{REPEAT}" if is_repeat else str(answer_id), max_age_s=60)
    set_cookie(request, response, LATEST, str(max(answer_id, latest_id(request))))


def latest_id(request: Request) -> int:
    return read_id(cookie(request, LATEST))


def to_show(request: Request) -> Notice | None:
    """The answer to the form that the browser has just sent."""
    text = cookie(request, TO_SHOW)
    if not (answer_id := read_id(text.removesuffix(REPEAT))):
        return None
    if answer := read(request, answer_id):
        return Notice(answer_id, answer, is_repeat=text.endswith(REPEAT))
    return Notice(answer_id, Answer(text=UNKNOWN), is_repeat=False) if text.endswith(REPEAT) else None
