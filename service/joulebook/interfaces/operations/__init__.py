"""Each use case that the API and the command offer, with its endpoint under /v1.

A use case takes `db` and `caller`, and may take `request` (a model), `file` (the body), `key` (the Idempotency-Key)
and plain parameters of the path or query. It is named here, not imported, so that a remote command starts quickly.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from pkgutil import iter_modules, resolve_name
from typing import Any, NamedTuple


class Operation(NamedTuple):
    method: str
    path: str
    use_case: str
    status: int = 200

    def load(self) -> Callable[..., Any]:
        return resolve_name(f"joulebook.{self.use_case}")  # type: ignore[no-any-return]


def all_operations() -> Iterator[tuple[str, Operation]]:
    for area in iter_modules(__path__):
        yield from import_module(f"{__name__}.{area.name}").OPERATIONS.items()
