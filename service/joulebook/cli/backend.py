"""Where a command acts: on a remote service if JOULEBOOK_URL is set, else on the database itself."""

import os
from collections.abc import Iterator
from functools import cache
from typing import Any, BinaryIO, Protocol


class Backend(Protocol):
    def call(self, operation: str, file: BinaryIO | None = None, /, **fields: Any) -> Any:
        """Carry out an operation with the fields of its API request, and give what the API would answer."""


def call(operation: str, file: BinaryIO | None = None, /, **fields: Any) -> Any:
    return connect().call(operation, file, **{name: value for name, value in fields.items() if value is not None})


def items(operation: str, /, **fields: Any) -> Iterator[list[Any]]:
    """Every page of a list."""
    cursor = None
    while True:
        page = call(operation, **fields, limit=10_000, cursor=cursor)
        yield page["items"]
        if (cursor := page["next"]) is None:
            return


@cache
def connect() -> Backend:
    # Imported late: a remote command should not wait for the database's libraries.
    if url := os.environ.get("JOULEBOOK_URL"):
        from joulebook.cli.remote import Remote

        return Remote(url, os.environ.get("JOULEBOOK_TOKEN", ""))
    from joulebook.cli.local import Local
    from joulebook.db.database import Database, configured_url

    return Local(Database(configured_url()))
