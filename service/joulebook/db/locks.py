"""The locks that keep changes to the books apart. Each lasts until its transaction ends.

SQLite has a single lock. On PostgreSQL they are advisory locks, always taken in the order in which they appear here.
"""

import zlib
from collections.abc import Collection

from sqlalchemy import Connection

from joulebook.db import bulk

BOOKS = 0x4A6F756C65
# The server drops the locks of a worker that has been silent for so long, as when its machine has lost power.
EXPIRY = "set_config('idle_in_transaction_session_timeout', '60s', true)"


def lock_books(conn: Connection, clusters: Collection[str] = ()) -> None:
    """Keep every other change out. Given `clusters`, let in those that are confined to other clusters."""
    if conn.dialect.name == "sqlite":
        bulk.run_plainly(conn, "BEGIN IMMEDIATE")
    elif not clusters:
        conn.exec_driver_sql(f"SELECT pg_advisory_xact_lock({BOOKS})")
    else:
        conn.execution_options(shares_the_books=True)
        conn.exec_driver_sql(f"SELECT {EXPIRY}, pg_advisory_xact_lock_shared({BOOKS})")
        for cluster in sorted(map(number_of, clusters)):
            conn.exec_driver_sql(f"SELECT pg_advisory_xact_lock({number_of('cluster')}, {cluster})")


def lock_ledger(conn: Connection) -> None:
    """All clusters share the ledger and its sums, so their entries are appended by one transaction at a time."""
    if conn.get_execution_options().get("shares_the_books"):
        conn.exec_driver_sql(f"SELECT pg_advisory_xact_lock({number_of('ledger')}, 0)")


def number_of(name: object) -> int:
    """A number for an advisory lock, which is the same in every process."""
    return zlib.crc32(str(name).encode()) >> 1
