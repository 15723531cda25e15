"""How every page meets a wrong filter, or a form whose session has ended: it keeps what was typed, and says why."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool

from joulebook.interfaces.web.refusals import reasons_by_field
from joulebook.interfaces.web.session import SAFE_METHODS, StaleForm
from joulebook.interfaces.web.sign_in import offer_again
from joulebook.support.errors import Invalid, NotFound

Handler = Callable[[Request], Awaitable[Response]]


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        show = super().get_route_handler()

        async def handle(request: Request) -> Response:
            try:
                return await show(request)
            except StaleForm:
                return await run_in_threadpool(offer_again, request)
            except (Invalid, NotFound) as error:
                if request.method in SAFE_METHODS and (page := await _without_wrong_filters(show, request, error)):
                    return page
                raise

        return handle


async def _without_wrong_filters(show: Handler, request: Request, error: Invalid | NotFound) -> Response | None:
    """Show the page as if the refused filters were empty. Return None if they were not what is wrong."""
    query, messages = request.query_params, []
    refused = request.state.refused_filters = set[str]()
    while True:
        wrong = reasons_by_field(str(error), query).keys() & query.keys()
        if not wrong and isinstance(error, Invalid):
            wrong = set(query)
        if wrong <= refused:
            return None
        refused |= wrong
        messages.append(str(error))
        request.state.refusal = "\n".join(messages)
        try:
            page = await show(request)
        except (Invalid, NotFound) as another:
            error = another
        else:  # A download has no place for the reason, and would pass for the file that was asked for.
            return page if isinstance(page, HTMLResponse) else None
