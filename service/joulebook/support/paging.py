"""Lists that come a page at a time."""

from collections.abc import Callable, Sequence
from typing import Annotated, Generic, TypeVar

from pydantic import Field
from typing_extensions import TypedDict

T = TypeVar("T")
Limit = Annotated[int, Field(ge=1, le=10_000)]


class Page(TypedDict, Generic[T]):
    """Send `next` as `cursor` for the following page; it is null on the last."""

    items: list[T]
    next: str | None


def paged(found: Sequence[T], limit: int, cursor_after: Callable[[int], str]) -> Page[T]:
    """`found` has one more than `limit` if there is more; `cursor_after` takes an index into it."""
    return Page(items=list(found[:limit]), next=cursor_after(limit - 1) if len(found) > limit else None)
