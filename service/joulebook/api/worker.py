"""The thread that settles runs as their facts arrive."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from joulebook.db.database import Database
from joulebook.ledger.settle import settle

log = logging.getLogger(__name__)

# Between two transactions, so that readings get their turn at the database.
PAUSE_S = 0.005


@contextmanager
def working(db: Database, every_s: float) -> Iterator[None]:
    stop = threading.Event()

    def work() -> None:
        while not stop.wait(every_s):
            try:
                settle(db, go_on=lambda: not stop.wait(PAUSE_S))
            except Exception:
                log.exception("settlement failed, and will be tried again")

    thread = threading.Thread(target=work, name="worker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
