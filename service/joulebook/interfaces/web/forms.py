"""Turning a form into an operation's request, and showing the result."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from fastapi import Depends, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, ValidationError

from joulebook.interfaces.web.session import set_cookie
from joulebook.support.errors import Conflict, Invalid, NotFound
from joulebook.support.fields import describe_all

M = TypeVar("M", bound=BaseModel)
NOTICE = "notice"
REFUSALS = Invalid, NotFound, Conflict


def _filled(fields: Mapping[str, Any]) -> dict[str, str]:
    """A field left blank takes its default."""
    return {name: text for name, value in fields.items() if isinstance(value, str) and (text := value.strip())}


async def _posted(request: Request) -> dict[str, str]:
    return _filled(await request.form())


async def _asked(request: Request) -> dict[str, str]:
    return _filled(request.query_params)


Posted = Annotated[dict[str, str], Depends(_posted)]
Asked = Annotated[dict[str, str], Depends(_asked)]


def parse(model: type[M], fields: Mapping[str, Any], **more: Any) -> M:
    """Make a request from a form's fields, ignoring those that the model does not have."""
    known = {field.alias or name for name, field in model.model_fields.items()}
    try:
        return model.model_validate({name: value for name, value in {**fields, **more}.items() if name in known})
    except ValidationError as error:
        raise Invalid(describe_all(error.errors())) from None


def submit(request: Request, change: Callable[[], str], then: str, again: Callable[[], Response]) -> Response:
    """Make a change, and redirect to `then` so that a reload does not repeat it. That page says what was done.

    If the change is refused, show the page `again` with the reason and what was typed.
    """
    try:
        done = change()
    except REFUSALS as error:
        request.state.refusal = str(error)
        return again()
    response = RedirectResponse(then, 303)
    set_cookie(request, response, NOTICE, quote(done[:400], safe=""), max_age_s=60)
    return response
