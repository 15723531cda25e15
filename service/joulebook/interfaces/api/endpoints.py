"""Turning an operation into an endpoint, by its use case's signature."""

import tempfile
from collections.abc import AsyncIterator
from inspect import Parameter, Signature, getdoc, signature
from typing import Annotated, Any, BinaryIO

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.responses import StreamingResponse

from joulebook.books.access.caller import Caller
from joulebook.db.database import Database
from joulebook.interfaces.operations import Operation
from joulebook.interfaces.web.downloads import streamed
from joulebook.support.download import Download
from joulebook.support.fields import Text


async def _db(request: Request) -> Database:
    return request.app.state.db  # type: ignore[no-any-return]


async def _caller(request: Request) -> Caller:
    return request.scope["caller"]  # type: ignore[no-any-return]


Db = Annotated[Database, Depends(_db)]
Who = Annotated[Caller, Depends(_caller)]
Key = Annotated[Text | None, Header(alias="Idempotency-Key")]


async def _upload(request: Request, caller: Who) -> AsyncIterator[Any]:
    caller.require("scheduler")  # before the caller may fill our disk
    with tempfile.TemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
        file.seek(0)
        yield file


PROVIDED = {
    "db": Db,
    "caller": Who,
    "file": Annotated[BinaryIO, Depends(_upload)],
    "key": Key,
}
FILE_BODY = {"requestBody": {"required": True, "content": {"text/plain": {"schema": {"type": "string"}}}}}


def add_endpoint(router: APIRouter, name: str, operation: Operation) -> None:
    use_case = operation.load()
    declared = signature(use_case)
    types = {key: PROVIDED.get(key, parameter.annotation) for key, parameter in declared.parameters.items()}
    if (model := types.get("request")) and (operation.method in ("GET", "DELETE") or "file" in types):
        types["request"] = Annotated[model, Query()]
    parameters = [
        parameter.replace(annotation=types[key], kind=Parameter.KEYWORD_ONLY)
        for key, parameter in declared.parameters.items()
    ]
    is_file = declared.return_annotation is Download

    def endpoint(**arguments: Any) -> Any:
        result = use_case(**arguments)
        return streamed(result) if is_file else result

    returned = StreamingResponse if is_file else declared.return_annotation
    endpoint.__signature__ = Signature(parameters, return_annotation=returned)  # type: ignore[attr-defined]
    router.add_api_route(
        f"/{operation.path}",
        endpoint,
        methods=[operation.method],
        status_code=operation.status,
        name=name,
        description=getdoc(use_case),
        openapi_extra=FILE_BODY if "file" in types else None,
        **({"response_class": StreamingResponse} if is_file else {}),  # type: ignore[arg-type]
    )
