"""Backups. A backup is always a SQLite file, so restoring one also moves the books between SQLite and PostgreSQL."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, MetaData, Table, func, select
from sqlalchemy.exc import DatabaseError

from joulebook.db import bulk
from joulebook.db.database import Database
from joulebook.support.errors import Conflict, Invalid

ROWS_AT_ONCE = 2000


def backup(db: Database, path: Path) -> None:
    """Copy a snapshot of the database while the service keeps running. The file appears only when it is complete."""
    if path.exists():
        raise Conflict(f"{path} exists; a backup never replaces a file")
    with _scratch(path.parent) as copy:
        if db.sqlite and db.revision():
            with db.engine.connect() as conn:
                conn.exec_driver_sql("VACUUM INTO ?", (copy.url.database,))
        else:
            db.require_current()
            copy.migrate()
            _copy(db, copy)
        copy.engine.dispose()
        with open(copy.url.database or "", "rb") as file:
            os.fsync(file.fileno())
        os.replace(file.name, path)


def restore(db: Database, path: Path) -> None:
    """Load a backup into an empty database, in one transaction. A backup of an earlier release is migrated first."""
    with _scratch(Path(db.url.database or "").parent if db.sqlite else None) as copy:
        shutil.copyfile(path, copy.url.database or "")
        try:
            with copy.read() as conn:
                # SQLite 3.40 sees NULLs that are not there in a WITHOUT ROWID table whose key is not in column order.
                # Damaged pages are reported first, and the target refuses a real NULL.
                found = conn.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
                intact = (found == "ok" or found.startswith("NULL value in ")) and copy.revision()
        except DatabaseError:
            intact = False
        if not intact:
            raise Invalid(f"{path}: expected a file from joulebook backup, but it is another kind, or damaged")
        copy.migrate()
        db.migrate()
        _copy(copy, db)


@contextmanager
def _scratch(beside: Path | None) -> Iterator[Database]:
    if beside:
        beside.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".joulebook-", dir=beside) as directory:
        (path := Path(directory, "books.db")).touch(mode=0o600)
        db = Database(f"sqlite:///{path}")
        try:
            yield db
        finally:
            db.engine.dispose()


def _copy(source: Database, target: Database) -> None:
    source_schema, target_schema = MetaData(), MetaData()
    with source.read() as reading, target.write() as writing:
        source_schema.reflect(reading)
        target_schema.reflect(writing)
        tables = [table for table in target_schema.sorted_tables if table.name != "alembic_version"]
        if any(writing.execute(table.select().limit(1)).first() for table in tables):
            raise Conflict(f"the database {target.url} is in use; restore into a new one")
        for table in tables:
            rows = reading.execute(
                source_schema.tables[table.name].select(), execution_options={"yield_per": ROWS_AT_ONCE}
            )
            _insert(writing, table, list(rows.keys()), map(tuple, rows))
            if not target.sqlite and (serial := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial.name)
                writing.execute(select(func.setval(sequence, func.max(serial))))


def _insert(conn: Connection, table: Table, columns: list[str], rows: Iterable[tuple[Any, ...]]) -> None:
    if conn.dialect.name == "sqlite":
        return bulk.insert_rows(conn, table, columns, rows)
    names = ", ".join(map(conn.dialect.identifier_preparer.quote, columns))
    with conn.connection.cursor() as cursor, cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:  # type: ignore[attr-defined]
        for row in rows:
            copy.write_row(row)
