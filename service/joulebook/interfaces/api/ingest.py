"""POST /v1/readings. It is nearly all of the traffic, so it bypasses FastAPI and shares its commits."""

import asyncio
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from joulebook.books.access.caller import Caller
from joulebook.books.catalog.store import load_catalog
from joulebook.books.facts.readings import store
from joulebook.books.intake.readings.receive import prepare_all, save
from joulebook.db.database import Database
from joulebook.interfaces.api.gathering import Gathering
from joulebook.support.errors import JoulebookError, Unauthenticated

# Limits on the batches in memory that are not yet on disk. A node that is refused keeps its batch and tries again.
MAX_WAITING = 1024
MAX_WAITING_BYTES = 64 * 2**20
MAX_TOKEN_BYTES = 20 * 2**20
BODY_WAIT_S = 120


def come_back_later(status: int = 503) -> HTTPException:
    """A refusal with a random Retry-After, so that the nodes do not all return together."""
    wait = {"Retry-After": str(random.randint(5, 60))}
    return HTTPException(status, "too many readings are arriving at once; send these again later", wait)


class _Sent(NamedTuple):
    caller: Caller
    cluster: str
    body: bytes
    saved: asyncio.Future[Exception | None]


class Ingest:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: list[_Sent] = []
        self._gathering = Gathering()
        self._writer: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "readings")  # so that no commit queues behind the checks of tokens
        self._requests = self._bytes = 0
        self._bytes_of: Counter[int | None] = Counter()  # of bodies that are still arriving, by token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope["caller"]
        caller.require_role("node")
        if self._requests >= MAX_WAITING or self._bytes >= MAX_WAITING_BYTES:
            raise come_back_later()
        self._requests += 1
        size = 0
        try:
            cluster = caller.cluster or await asyncio.to_thread(self._cluster, caller, scope["query_string"])
            first = await receive()
            body = await self._in_parts(caller, first, receive) if first.get("more_body") else first.get("body", b"")
            self._bytes += (size := len(body))
            saved = asyncio.get_running_loop().create_future()
            self._waiting.append(_Sent(caller, cluster, body, saved))
            self._writer = self._writer or asyncio.create_task(self._write())
            if refusal := await saved:
                raise refusal
        finally:
            self._requests -= 1
            self._bytes -= size
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def _in_parts(self, caller: Caller, message: Message, receive: Receive) -> bytes:
        """Receive a long body, counting it against the limits as it arrives. No one token may use all the room."""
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
                        return bytes(body)
                    message = await receive()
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
            await self._gathering.wait(self._waiting)
            group, self._waiting = self._waiting, []
            try:
                refusals = await asyncio.get_running_loop().run_in_executor(self._thread, self._save, group)
            except Exception as error:
                refusals = [error] * len(group)
            for sent, refusal in zip(group, refusals, strict=True):
                if not sent.saved.done():  # else cancelled
                    sent.saved.set_result(refusal)
        self._writer = None

    def _save(self, group: list[_Sent]) -> list[Exception | None]:
        rows = prepare_all([(sent.caller, sent.cluster, sent.body) for sent in group])
        good = [(sent.caller, row) for sent, row in zip(group, rows, strict=True) if isinstance(row, store.Row)]
        revoked = save(self._db, good) if good else set()
        return [
            Unauthenticated("the token has been revoked")
            if sent.caller.token_id in revoked
            else (row if isinstance(row, JoulebookError) else None)
            for sent, row in zip(group, rows, strict=True)
        ]
