"""POST /v1/readings. It is nearly all of the traffic, so it bypasses FastAPI and shares its commits."""

import asyncio
from urllib.parse import parse_qs

from starlette.types import Receive, Scope, Send

from joulebook.access.caller import Caller
from joulebook.db.database import Database
from joulebook.errors import Unauthenticated
from joulebook.readings import store
from joulebook.sites.store import load_catalog

# A batch waits this long for others to share its sync to disk. No collector minds.
GATHER_S = 0.02
# Parsing a body larger than this would hold up every other request.
INLINE_BYTES = 256 * 1024


class Ingest:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: list[tuple[Caller, store.Row, asyncio.Future[bool]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope["caller"]
        caller.require("node")
        cluster = caller.cluster or await asyncio.to_thread(self._cluster, caller, scope["query_string"])
        chunks = [await receive()]
        while chunks[-1].get("more_body"):
            chunks.append(await receive())
        body = b"".join(chunk.get("body", b"") for chunk in chunks)
        if len(body) > INLINE_BYTES:
            row = await asyncio.to_thread(store.prepare, caller, cluster, body)
        else:
            row = store.prepare(caller, cluster, body)

        saved = asyncio.get_running_loop().create_future()
        self._waiting.append((caller, row, saved))
        self._writer = self._writer or asyncio.create_task(self._write())
        if not await saved:
            raise Unauthenticated("the token has been revoked")
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    def _cluster(self, caller: Caller, query: bytes) -> str:
        (named, *_) = parse_qs(query.decode("latin-1")).get("cluster", [""])
        with self._db.read() as conn:
            return caller.cluster_to_write(named or None, load_catalog(conn))

    async def _write(self) -> None:
        while self._waiting:
            await asyncio.sleep(GATHER_S)
            group, self._waiting = self._waiting, []
            saving = asyncio.to_thread(store.save, self._db, [(caller, row) for caller, row, _ in group])
            (revoked,) = await asyncio.gather(saving, return_exceptions=True)
            for caller, _, saved in group:
                if saved.done():  # cancelled
                    continue
                if isinstance(revoked, BaseException):
                    saved.set_exception(revoked)
                else:
                    saved.set_result(caller.token_id not in revoked)
        self._writer = None
