"""The threads that poll the grid's providers and Prometheus servers."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar

from joulebook.books.intake.grid import poll
from joulebook.books.intake.grid.feeds import Key
from joulebook.books.intake.prometheus import feeds as prometheus
from joulebook.db.database import Database
from joulebook.interfaces.worker.loops import repeating

log = logging.getLogger(__name__)
T = TypeVar("T")
Poll = Callable[[Callable[[], bool]], str | None]  # is told whether to go on, and returns what went wrong


def polling(db: Database, look_every_s: float) -> AbstractContextManager[None]:
    """Poll the feeds that are due, each on its own thread, so that a server that hangs delays nothing else."""
    polls: dict[str, threading.Thread] = {}

    def run(name: str, poll_once: Poll, stop: threading.Event) -> None:
        try:
            if error := poll_once(lambda: not stop.is_set()):
                log.warning("the %s feed failed, and will be tried again: %s", name, error)
        except Exception:
            log.exception("the %s feed failed, and will be tried again", name)

    def look(stop: threading.Event) -> None:
        due: dict[str, Poll] = {" ".join(key): partial(_poll_grid, db, key) for key in poll.due(db)}
        due |= {" ".join(key): partial(prometheus.poll, db, key) for key in prometheus.due(db)}
        for name, poll_once in due.items():
            if name not in polls or not polls[name].is_alive():
                polls[name] = threading.Thread(target=run, args=(name, poll_once, stop), name="poll", daemon=True)
                polls[name].start()

    return repeating("reading the feeds", look_every_s, look)


def _poll_grid(db: Database, key: Key, go_on: Callable[[], bool]) -> str | None:
    return claimed.run(go_on=go_on)["error"] if (claimed := poll.claim(db, key)) else None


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
