"""Writing a large plan in steps that each hold the write lock only briefly."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, select

from joulebook.books.catalog.store import last_definition
from joulebook.books.facts.queues.tables import metered_clusters
from joulebook.books.intake.imports.recording import Delivery
from joulebook.books.intake.imports.steps import Steps
from joulebook.books.settlement.tables import sweeps
from joulebook.db.database import Database, changes_apart_from_chores

STEP_S = 0.06
SMALLEST_STEP, FIRST_STEP = 500, 1000  # in runs, or in what takes as long to write
CHECKPOINT_AFTER_S = 0.25  # of writing


class Overtaken(Exception):
    """Someone else has changed the books in a way that the plan may not have foreseen."""


class Watch:
    """Lets a delivery write for as long as nobody else has changed the books since the given snapshot.

    Settlement may go on meanwhile, unless it changes runs, learns a floor or finds a cluster's earliest readings.
    """

    def __init__(self, snapshot: Connection, delivery: Delivery | Steps) -> None:
        self._delivery = delivery
        self._changes, self._settled = changes_apart_from_chores(snapshot), self._of_settlement(snapshot)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self._delivery.write() as conn:
            if (changes_apart_from_chores(conn), self._of_settlement(conn)) != (self._changes, self._settled):
                raise Overtaken
            yield conn
        self._changes += 1

    @staticmethod
    def _of_settlement(conn: Connection) -> object:
        return last_definition(conn), *(set(conn.execute(select(table))) for table in (sweeps, metered_clusters))


class Pace:
    """Sizes the steps of one kind of work by how long the last one took, since disks and databases differ widely."""

    def __init__(self, db: Database) -> None:
        self._db, self._size = db, FIRST_STEP
        self._took_s = self._since_checkpoint_s = 0.0

    def steps(self, total: int) -> Iterator[range]:
        """Cut the places up to `total` into ranges. Write each with `write`."""
        done = 0
        while done < total:
            yield (step := range(done, min(done + self._size, total)))
            done = step.stop
            if len(step) == self._size:
                self._size = max(int(self._size * min(STEP_S / self._took_s, 1.5)), SMALLEST_STEP)
            if self._since_checkpoint_s > CHECKPOINT_AFTER_S:
                self._db.checkpoint()
                self._since_checkpoint_s = 0

    @contextmanager
    def write(self, watch: Watch) -> Iterator[Connection]:
        with watch.write() as conn:
            began = time.perf_counter()
            yield conn
        self._took_s = time.perf_counter() - began
        self._since_checkpoint_s += self._took_s
