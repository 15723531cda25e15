"""Short ways to declare tables. Each package declares its own, in its `tables.py`.

Times are Unix milliseconds, and a `day` counts days since 1970 on the site's calendar. The large tables have no
foreign keys, which would double the cost of a bulk load; `verify` checks their links instead.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, MetaData, PrimaryKeyConstraint, Table
from sqlalchemy.types import TypeEngine

metadata = MetaData(
    naming_convention={
        "ix": "%(table_name)s_by_%(column_0_name)s",
        "pk": "%(table_name)s_key",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
    }
)


ROW_ID = BigInteger().with_variant(Integer, "sqlite")  # SQLite stores rows by their key only if it has this type


def serial() -> Column[int]:
    return Column("id", ROW_ID, primary_key=True)


def edition() -> Column[int]:
    """A column that says which edition of the accounting rules the row was computed with."""
    return Column("edition", BigInteger, nullable=False, server_default="1")


def required(type_: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, type_, nullable=False) for name in names]


def optional(type_: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, type_) for name in names]


def refers(name: str, target: str, nullable: bool = False) -> Column[int]:
    return Column(name, BigInteger, ForeignKey(target), nullable=nullable)


def keyed(name: str, key: list[str], *items: Any) -> Table:
    """A table that is stored in the order of its key."""
    return Table(name, metadata, *items, PrimaryKeyConstraint(*key), sqlite_with_rowid=False)


def partial(name: str, on: list[str], where: Any) -> Index:
    return Index(name, *on, sqlite_where=where, postgresql_where=where)
