"""Slow-changing results, kept for each database while the process lives."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine

T = TypeVar("T")
_kept: WeakKeyDictionary[Engine, dict[Hashable, tuple[object, Any]]] = WeakKeyDictionary()


def remembered(conn: Connection, name: Hashable, version: object, work_out: Callable[[], T]) -> T:
    """Worked out again when `version` changes."""
    kept = _kept.setdefault(conn.engine, {})
    if (found := kept.get(name)) is None or found[0] != version:
        found = kept[name] = version, work_out()
    result: T = found[1]
    return result
