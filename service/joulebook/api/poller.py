"""The threads that poll the grid's providers."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from joulebook.db.database import Database
from joulebook.grid import poll
from joulebook.grid.feeds import Key

log = logging.getLogger(__name__)
T = TypeVar("T")


@contextmanager
def polling(db: Database, look_every_s: float) -> Iterator[None]:
    """Each poll has its own thread, and nothing waits for one: a provider that hangs holds up only itself."""
    stop = threading.Event()

    def run(key: Key) -> None:
        try:
            if (claimed := poll.claim(db, key)) and (error := claimed.run(go_on=lambda: not stop.is_set())["error"]):
                log.warning("the %s %s feed failed, and will be tried again: %s", *key, error)
        except Exception:
            log.exception("the %s %s feed failed, and will be tried again", *key)

    def look() -> None:
        polls: dict[Key, threading.Thread] = {}
        while not stop.wait(look_every_s):
            try:
                for key in poll.due(db):
                    if key not in polls or not polls[key].is_alive():
                        polls[key] = threading.Thread(target=run, args=(key,), name="poll", daemon=True)
                        polls[key].start()
            except Exception:
                log.exception("the feeds could not be read, and will be tried again")

    thread = threading.Thread(target=look, name="poller", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


async def detached(work: Callable[[], T]) -> T:
    """For a request that waits on a provider. The process would not exit before a pool's thread had ended."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="fetch", daemon=True).start()
    return await asyncio.wrap_future(future)
