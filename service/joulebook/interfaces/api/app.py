"""The service, put together."""

import asyncio
import gc
import logging
import socket
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from starlette.types import ASGIApp

from joulebook.books.catalog.store import load_catalog
from joulebook.db.database import Database
from joulebook.interfaces.api import enrolment, problems
from joulebook.interfaces.api.gate import Gate
from joulebook.interfaces.api.metrics import LogCounter, Metrics
from joulebook.interfaces.api.routes import router
from joulebook.interfaces.api.traffic import Traffic
from joulebook.interfaces.web import pages, sign_in
from joulebook.interfaces.web.headers import with_headers
from joulebook.interfaces.web.sign_in_settings import SignInSettings
from joulebook.interfaces.worker.loops import working
from joulebook.interfaces.worker.poller import polling
from joulebook.support.errors import Invalid

log = logging.getLogger(__name__)

# How long a busy worker thread may keep a request waiting after each of its queries. Python's default is 5 ms.
SWITCH_S = 0.0002


def create_app(db: Database, certificate: Path | None = None) -> ASGIApp:
    app = FastAPI(
        title="Joulebook",
        summary="Energy- and carbon-aware accounting for HPC centres",
        version=version("joulebook"),
        docs_url=None,  # both viewers would be loaded from the internet
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys([*problems.HANDLED, Exception], problems.handle),
    )
    settings = SignInSettings()
    app.state.db, app.state.sign_in = db, settings
    app.state.enrolment, traffic = enrolment.Desk(db), Traffic()
    app.add_route("/metrics", Metrics(db, traffic, certificate).answer)
    app.include_router(router)
    app.include_router(enrolment.router)
    app.include_router(sign_in.router)
    app.include_router(pages.router, include_in_schema=False)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """200 if the service can reach its database."""
        await asyncio.to_thread(db.revision)  # not on the routes' threads, which may all be waiting to write
        return {"status": "ok"}

    return traffic.watch(Gate(with_headers(app, settings.https), db))


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Invalid(f"cannot listen on {host} port {port}: {error.strerror}") from None


def serve(db: Database, on: socket.socket, settle_every_s: float, tls: tuple[Path, Path] | None = None) -> None:
    """Serve until SIGINT or SIGTERM. If `settle_every_s` is 0, settling and polling are left to another process."""
    cert, key = tls or (None, None)
    config = uvicorn.Config(
        create_app(db, cert),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=10,
        ssl_certfile=cert,
        ssl_keyfile=key,
    )
    with db.read() as conn:
        load_catalog(conn, allow_empty=True)  # expand the hostlists now, so that the first admissions need not wait
    logging.getLogger().addHandler(LogCounter())
    sys.setswitchinterval(SWITCH_S)
    gc.freeze()  # imported objects are never freed, so the garbage collector can skip them
    with ExitStack() as background:
        log.info("started", extra={"facts": {"version": version("joulebook"), "port": on.getsockname()[1]}})
        background.callback(log.info, "stopped")
        if settle_every_s:
            background.enter_context(working(db, settle_every_s))
            background.enter_context(polling(db, settle_every_s))
        uvicorn.Server(config).run([on])
