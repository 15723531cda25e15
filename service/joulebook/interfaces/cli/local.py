"""Commands on the database itself: the API's use cases, called as an admin."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any, BinaryIO

from pydantic import BaseModel, TypeAdapter, ValidationError
from sqlalchemy.exc import DatabaseError

from joulebook.books.access.caller import operator
from joulebook.db.database import Database
from joulebook.interfaces.operations import all_operations
from joulebook.support.errors import Invalid, JoulebookError
from joulebook.support.fields import describe_all


@contextmanager
def explained(db: Database) -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise JoulebookError(f"the database {db.url} failed: {error.orig}") from None


class Local:
    def __init__(self, db: Database) -> None:
        self._db = db

    def call(self, operation: str, file: BinaryIO | None = None, /, **fields: Any) -> Any:
        use_case = dict(all_operations())[operation].load()
        types = {name: parameter.annotation for name, parameter in signature(use_case).parameters.items()}
        try:
            plain = {name: TypeAdapter(types[name]).validate_python(fields.pop(name)) for name in types.keys() & fields}
            arguments = plain | ({"request": types["request"].model_validate(fields)} if "request" in types else {})
        except ValidationError as error:
            raise Invalid(describe_all(error.errors())) from None
        with explained(self._db):
            if operation == "apply":
                self._db.migrate()
            self._db.require_current()
            result = use_case(self._db, operator(), *([file] if file else []), **arguments)
        return result.model_dump() if isinstance(result, BaseModel) else result
