"""The worker's process. Any number may run on one database: each claims a piece of work before it does it."""

import time

from joulebook.db.database import Database
from joulebook.interfaces.worker.loops import working
from joulebook.interfaces.worker.poller import polling


def work(db: Database, every_s: float) -> None:
    """Settle, poll and send messages, until a signal's handler raises an exception."""
    with working(db, every_s), polling(db, every_s):
        while True:
            time.sleep(0.5)  # not for ever, since a signal may be delivered to another thread
