"""Running a query for many keys at once, in one trip to the database."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    FromClause,
    Select,
    Table,
    Text,
    and_,
    bindparam,
    cast,
    column,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects.postgresql import JSON

Key = Sequence[Any]
Lookup = Callable[[Connection, Iterable[Key]], Sequence[Any]]


def lookup(key: Sequence[ColumnElement[Any]], build: Callable[[FromClause], Select[*tuple[Any, ...]]]) -> Lookup:
    """`build` is given a table of the wanted keys, which has columns like those of `key`, and returns the query."""
    names = [str(part.key) for part in key]

    @cache
    def statement(dialect: str) -> Select[*tuple[Any, ...]]:
        keys = bindparam("keys", type_=Text)
        if dialect == "sqlite":
            each = func.json_each(keys).table_valued("value")
            fields = (func.json_extract(each.c.value, literal_column(f"'$.{name}'")).label(name) for name in names)
            return build(select(*fields).subquery("wanted"))
        columns = (column(name, part.type) for name, part in zip(names, key, strict=True))
        rows = func.json_to_recordset(cast(keys, JSON)).table_valued(*columns)
        return build(rows.render_derived("wanted", with_types=True))

    def run(conn: Connection, keys: Iterable[Key]) -> Sequence[Any]:
        listed = json.dumps([dict(zip(names, values, strict=True)) for values in keys])
        return conn.execute(statement(conn.dialect.name), {"keys": listed}).all()

    return run


def matching(table: Table, wanted: FromClause, *names: str) -> ColumnElement[bool]:
    return and_(*(table.c[name] == wanted.c[name] for name in names))


def by_key(table: Table, names: Sequence[str], *columns: str) -> Lookup:
    """Look up rows by the first columns of an index. They have those and the given `columns`, or else all."""
    found = select(*table.c[*names, *columns]) if columns else select(table)
    return lookup(table.c[*names].values(), lambda wanted: found.where(matching(table, wanted, *names)))
