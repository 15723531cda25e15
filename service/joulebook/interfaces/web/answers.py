"""What a form did, and how that reaches the page to which the browser is sent next."""

from dataclasses import dataclass

from fastapi import Request, Response
from pydantic import BaseModel

from joulebook.books.access import form_answers
from joulebook.interfaces.web.session import cookie, set_cookie

# Each cookie has an answer's id: the one to show on the next page, and the latest that this browser was given.
TO_SHOW, LATEST = "notice", "answered"
REPEAT = ".repeat"
MAX_ID = 2**62
UNKNOWN = "This form was sent before, and has not been answered. Check whether it was carried out."


class Answer(BaseModel):
    """`secret` is shown to be copied. With `action` and `fields`, the form can be sent again on purpose."""

    text: str
    secret: str = ""
    action: str = ""
    fields: list[tuple[str, str]] = []


@dataclass(frozen=True)
class Notice:
    id: int
    answer: Answer
    is_repeat: bool


def read_id(text: object, otherwise: int = 0) -> int:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 19 else otherwise


def pass_on(request: Request, response: Response, answer_id: int, is_repeat: bool) -> None:
    set_cookie(request, response, TO_SHOW, f"{answer_id}{REPEAT * is_repeat}", max_age_s=60)
    set_cookie(request, response, LATEST, str(max(answer_id, latest_id(request))))


def latest_id(request: Request) -> int:
    return read_id(cookie(request, LATEST))


def to_show(request: Request) -> Notice | None:
    """The answer to the form that the browser has just sent."""
    text = cookie(request, TO_SHOW)
    if not (answer_id := read_id(text.removesuffix(REPEAT))):
        return None
    stored, is_repeat = form_answers.read(request.app.state.db, cookie(request), answer_id), text.endswith(REPEAT)
    if stored is None:
        return Notice(answer_id, Answer(text=UNKNOWN), False) if is_repeat else None
    return Notice(answer_id, Answer.model_validate_json(stored), is_repeat)
