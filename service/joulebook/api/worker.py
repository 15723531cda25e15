"""Work that is repeated in the background, such as settling runs as their facts arrive."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from joulebook.db.database import Database
from joulebook.ledger.settle import settle

log = logging.getLogger(__name__)

# Between two transactions, so that readings get their turn at the database.
PAUSE_S = 0.005


def working(db: Database, every_s: float) -> AbstractContextManager[None]:
    return repeating("settlement", every_s, lambda stop: settle(db, go_on=lambda: not stop.wait(PAUSE_S)))


@contextmanager
def repeating(name: str, every_s: float, work: Callable[[threading.Event], object]) -> Iterator[None]:
    """On a thread of its own. Leaving sets the event that `work` is given, and waits for it to return."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(every_s):
            try:
                work(stop)
            except Exception:
                log.exception("%s failed, and will be tried again", name)

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
