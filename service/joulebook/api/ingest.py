"""POST /v1/readings. It is nearly all of the traffic, so it bypasses FastAPI and shares its commits."""

import asyncio
import random
from collections import Counter
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from joulebook.access.caller import Caller
from joulebook.db.database import Database
from joulebook.errors import Unauthenticated
from joulebook.readings import store
from joulebook.sites.store import load_catalog

# A batch waits this long for others to share its sync to disk. No collector minds.
GATHER_S = 0.02
# Parsing a body larger than this would hold up every other request.
INLINE_BYTES = 256 * 1024
# The most that is kept in memory for batches that are not on disk yet; nodes have spools, and can come back.
MAX_WAITING = 1024
MAX_WAITING_BYTES = 64 * 2**20
MAX_TOKEN_BYTES = 20 * 2**20
BODY_WAIT_S = 120


def come_back_later(status: int = 503) -> HTTPException:
    """Each is told another time, or they would all return together."""
    wait = {"Retry-After": str(random.randint(5, 60))}
    return HTTPException(status, "too many readings are arriving at once; send these again later", wait)


class Ingest:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: list[tuple[Caller, store.Row, asyncio.Future[bool]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._requests = self._bytes = 0
        self._bytes_of: Counter[int | None] = Counter()  # in long bodies, by token
        self._parsing = asyncio.Lock()  # a long body takes many times its size meanwhile

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope["caller"]
        caller.require("node")
        if self._requests >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
            raise come_back_later()
        self._requests += 1
        size = 0
        try:
            cluster = caller.cluster or await asyncio.to_thread(self._cluster, caller, scope["query_string"])
            first = await receive()
            if first.get("more_body") or len(first.get("body", b"")) > INLINE_BYTES:
                row = await self._long(caller, cluster, first, receive)
            else:
                row = store.prepare(caller, cluster, first.get("body", b""))
            del first
            self._bytes += (size := len(row.data))
            saved = asyncio.get_running_loop().create_future()
            self._waiting.append((caller, row, saved))
            self._writer = self._writer or asyncio.create_task(self._write())
            if not await saved:
                raise Unauthenticated("the token has been revoked")
        finally:
            self._requests -= 1
            self._bytes -= size
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def _long(self, caller: Caller, cluster: str, message: Message, receive: Receive) -> store.Row:
        """A body that comes in parts. It counts as it arrives, and no one token may take all the room."""
        body, token = bytearray(), caller.token_id
        try:
            async with asyncio.timeout(BODY_WAIT_S):
                while True:
                    body += (part := message.get("body", b""))
                    self._bytes += len(part)
                    self._bytes_of[token] += len(part)
                    if self._bytes_of[token] > MAX_TOKEN_BYTES:
                        raise come_back_later(429)
                    if self._bytes > MAX_WAITING_BYTES:
                        raise come_back_later()
                    if not message.get("more_body"):
                        break
                    message = await receive()
            if len(body) <= INLINE_BYTES:
                return store.prepare(caller, cluster, bytes(body))
            async with self._parsing:
                return await asyncio.to_thread(lambda: store.prepare(caller, cluster, bytes(body)))
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive within {BODY_WAIT_S} s") from None
        finally:
            self._bytes -= len(body)
            self._bytes_of[token] -= len(body)
            body.clear()  # an error's traceback would keep it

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
