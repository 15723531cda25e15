"""The service's two ASGI apps, put together. `service.py` says which process runs which."""

import asyncio
import socket
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from joulebook.db.database import Database
from joulebook.interfaces.api import enrolment, problems, routes
from joulebook.interfaces.api.gate import Gate
from joulebook.interfaces.api.metrics import Metrics
from joulebook.interfaces.api.processes import Processes
from joulebook.interfaces.api.traffic import Traffic
from joulebook.interfaces.web import pages, sign_in
from joulebook.interfaces.web.headers import with_headers
from joulebook.interfaces.web.sign_in_settings import SignInSettings
from joulebook.support.errors import Invalid

AT_THE_FRONT = "/v1/admissions", "/metrics"  # and readings, which the gate takes


def create_app(db: Database) -> ASGIApp:
    """The front and the back in one process."""
    return create_front(db, create_back(db), Processes(["front"]))


def create_front(db: Database, back: ASGIApp, processes: Processes, certificate: Path | None = None) -> ASGIApp:
    app, traffic = _new_app(db), Traffic()
    app.add_route("/metrics", Metrics(db, [traffic, processes], certificate).answer)
    app.include_router(routes.admissions)
    front = with_headers(app, app.state.sign_in.https)

    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        await (front if scope.get("path") in AT_THE_FRONT else back)(scope, receive, send)

    return traffic.watch(Gate(either, db))


def create_back(db: Database) -> ASGIApp:
    app = _new_app(db)
    app.state.enrolment = enrolment.Desk(db)
    app.include_router(routes.router)
    app.include_router(routes.admissions)  # for the OpenAPI document
    app.include_router(enrolment.router)
    app.include_router(sign_in.router)
    app.include_router(pages.router, include_in_schema=False)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """200 if the service can reach its database."""
        await asyncio.to_thread(db.revision)  # not on the routes' threads, which may all be waiting to write
        return {"status": "ok"}

    return with_headers(app, app.state.sign_in.https)


def _new_app(db: Database) -> FastAPI:
    app = FastAPI(
        title="Joulebook",
        summary="Energy- and carbon-aware accounting for HPC centres",
        version=version("joulebook"),
        docs_url=None,  # both viewers would be loaded from the internet
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys([*problems.HANDLED, Exception], problems.handle),
    )
    app.state.db, app.state.sign_in = db, SignInSettings()
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Invalid(f"cannot listen on {host} port {port}: {error.strerror}") from None
