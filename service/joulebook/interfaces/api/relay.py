"""Passing a request from the front process to the back process, and its answer the other way.

Each request gets a pair of sockets, which carry its ASGI messages. The front hands one of the pair to the back over the
*hatch*, a pair that the supervisor made. None of these sockets has an address, so no other program can reach them.
"""

import asyncio
import logging
import pickle
import signal
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from joulebook.support.errors import Unavailable

log = logging.getLogger(__name__)

_LENGTH = struct.Struct("<Q")
LARGEST_PART = 2**18  # bytes of an answer in one message, so that a large answer never keeps the front busy
HATCH_WAIT_S = 30
LAST_REQUESTS_S = 0.25  # the front is told to stop at the same time, and may have just accepted some
CLIENT_LEFT: Message = {"type": "http.disconnect"}


class _Line:
    """One end of a request's pair of sockets."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, message: Any) -> None:
        """Send a message, unless the other end has gone. Wait while it is behind with reading."""
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(_LENGTH.pack(len(data)) + data)
            with suppress(ConnectionError):
                await self._writer.drain()

    async def receive(self) -> Any:
        """Return the next message, or None if the other end has gone."""
        try:
            (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None


@asynccontextmanager
async def _line(end: socket.socket) -> AsyncIterator[_Line]:
    reader, writer = await asyncio.open_unix_connection(sock=end)
    try:
        yield _Line(reader, writer)
    finally:
        writer.close()
    with suppress(ConnectionError):
        await writer.wait_closed()


class Relay:
    """An ASGI app for the front, which lets the back answer."""

    def __init__(self, hatch: socket.socket) -> None:
        hatch.setblocking(False)
        self._hatch = hatch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ours, theirs = socket.socketpair()
        async with _line(ours) as line:
            with theirs:
                await self._hand_over(theirs)
            await line.send(scope)
            try:
                await _pass_messages(line, scope, receive, send)
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _hand_over(self, end: socket.socket) -> None:
        """The hatch holds some hundreds of requests. It fills if the back is behind, or is being started again."""
        for _ in range(10 * HATCH_WAIT_S):
            with suppress(BlockingIOError):
                socket.send_fds(self._hatch, [b"."], [end.fileno()])
                return
            await asyncio.sleep(0.1)
        raise Unavailable("the service is busy; nothing was changed, so try again")


async def _pass_messages(line: _Line, scope: Scope, receive: Receive, send: Send) -> None:
    """Read the body only as the back asks for it, so that it can refuse a request before a large file is sent."""

    async def pass_to_back() -> None:
        await line.send(await receive())

    async with asyncio.TaskGroup() as tasks:
        asked, ended = None, False
        while not ended and (message := await line.receive()):
            if message["type"] == "receive":
                asked = tasks.create_task(pass_to_back())
                continue
            if "route" in message:
                scope["route_pattern"] = message.pop("route")
            await send(message)
            ended = message["type"] == "http.response.body" and not message.get("more_body")
        if asked:
            asked.cancel()
    if "route_pattern" not in scope:
        raise Unavailable("the service was interrupted while it answered; try again")


async def answer_relayed(app: ASGIApp, hatch: socket.socket) -> None:
    """Be the back: answer the requests that come through the hatch, until SIGTERM."""
    loop, stop, answering = asyncio.get_running_loop(), asyncio.Event(), set[asyncio.Task[None]]()

    def take_request() -> None:
        _, handed, _, _ = socket.recv_fds(hatch, 1, 1)
        for descriptor in handed:
            answering.add(task := loop.create_task(_answer(app, socket.socket(fileno=descriptor))))
            task.add_done_callback(answering.discard)

    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_reader(hatch, take_request)
    await stop.wait()
    await asyncio.sleep(LAST_REQUESTS_S)
    while answering:
        await asyncio.wait(answering)


async def _answer(app: ASGIApp, end: socket.socket) -> None:
    async def receive() -> Message:
        await line.send({"type": "receive"})
        return await line.receive() or CLIENT_LEFT

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            return await line.send({**message, "route": route_pattern(scope)})
        body, more = memoryview(message.get("body", b"")), message.get("more_body", False)
        for start in range(0, len(body) or 1, LARGEST_PART):
            end = start + LARGEST_PART
            await line.send({**message, "body": bytes(body[start:end]), "more_body": more or end < len(body)})

    async with _line(end) as line:
        if scope := await line.receive():
            try:
                await app(scope, receive, send)
            except ClientDisconnect:
                pass
            except Exception:
                log.exception("a request failed")


def route_pattern(scope: Scope) -> str | None:
    """The route that answered a request in either process, such as /v1/runs/{reference}."""
    return scope.get("route_pattern") or getattr(scope.get("route"), "path", None)
