"""The threads that poll the grid's providers."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import TypeVar

from joulebook.books.intake.grid import poll
from joulebook.books.intake.grid.feeds import Key
from joulebook.db.database import Database
from joulebook.interfaces.worker.loops import repeating

log = logging.getLogger(__name__)
T = TypeVar("T")


def polling(db: Database, look_every_s: float) -> AbstractContextManager[None]:
    """Poll the feeds that are due, each on its own thread, so that a provider that hangs delays nothing else."""
    polls: dict[Key, threading.Thread] = {}

    def run(key: Key, stop: threading.Event) -> None:
        try:
            if (claimed := poll.claim(db, key)) and (error := claimed.run(go_on=lambda: not stop.is_set())["error"]):
                log.warning("the %s %s feed failed, and will be tried again: %s", *key, error)
        except Exception:
            log.exception("the %s %s feed failed, and will be tried again", *key)

    def look(stop: threading.Event) -> None:
        for key in poll.due(db):
            if key not in polls or not polls[key].is_alive():
                polls[key] = threading.Thread(target=run, args=(key, stop), name="poll", daemon=True)
                polls[key].start()

    return repeating("reading the feeds", look_every_s, look)


async def detached(work: Callable[[], T]) -> T:
    """Run slow work on a daemon thread. A pool's thread would stop the process from exiting until it had finished."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="fetch", daemon=True).start()
    return await asyncio.wrap_future(future)
